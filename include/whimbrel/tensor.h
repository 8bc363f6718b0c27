#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "whimbrel/element_type.h"
#include "whimbrel/export.h"
#include "whimbrel/shape.h"

namespace whimbrel {

class Tensor;

/// A device whose memory the host cannot read.
struct Device {
  /// The execution provider that drives it.
  std::string_view provider;
  /// What Tensor::to_host() calls.
  Tensor (*copy_to_host)(const Tensor&) = nullptr;
};

/// A dense row-major array. Copies share their elements; any threads may read them at once.
class WHIMBREL_API Tensor {
 public:
  /// No tensor: its type is Undefined.
  Tensor() noexcept = default;

  /// Zeros, or empty strings, in memory of its own.
  Tensor(ElementType type, Shape shape);

  /// A copy of `values`.
  template <class T>
  static Tensor from(Shape shape, std::span<const T> values) {
    Tensor tensor(kElementType<T>, std::move(shape));
    tensor.expect_size(values.size());
    T* target = tensor.data<T>();
    for (const T& value : values) *target++ = value;
    return tensor;
  }
  template <class T>
  static Tensor from(Shape shape, const std::vector<T>& values) {
    return from(std::move(shape), std::span<const T>(values));
  }
  template <class T>
  static Tensor from(Shape shape, std::initializer_list<T> values) {
    return from(std::move(shape), std::span<const T>(values.begin(), values.size()));
  }

  /// The caller's memory, not copied. It must be aligned for its type, and outlive the tensor and its copies, which
  /// `owner` may see to. A run never writes to an input.
  static Tensor view(ElementType type, Shape shape, const void* data, std::shared_ptr<const void> owner = nullptr);

  /// For a provider: elements in the memory of `device`, which must outlive the tensor. `storage` becomes its owner().
  static Tensor on_device(ElementType type, Shape shape, const Device& device, std::shared_ptr<const void> storage);

  /// Null for host memory. Only Session::to_device() and a Binding give tensors that are elsewhere.
  const Device* device() const noexcept { return device_; }
  /// A copy in host memory, or the tensor itself if it is there.
  Tensor to_host() const;

  ElementType type() const noexcept { return type_; }
  const Shape& shape() const noexcept { return shape_; }
  int rank() const noexcept { return static_cast<int>(shape_.size()); }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  std::size_t byte_size() const noexcept;

  /// Null on a device.
  void* raw_data() noexcept { return data_; }
  const void* raw_data() const noexcept { return data_; }

  /// The elements as T. Throws InvalidArgument if they are of another type, or on a device.
  template <class T>
  T* data() {
    if (type_ != kElementType<T> || device_ != nullptr) wrong_type(kElementType<T>);
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* data() const {
    if (type_ != kElementType<T> || device_ != nullptr) wrong_type(kElementType<T>);
    return static_cast<const T*>(data_);
  }
  template <class T>
  std::span<T> values() {
    return {data<T>(), static_cast<std::size_t>(size_)};
  }
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), static_cast<std::size_t>(size_)};
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;

  /// A copy that shares nothing.
  Tensor clone() const;

  /// What keeps the elements alive; null for a view without an owner.
  const std::shared_ptr<const void>& owner() const noexcept { return owner_; }

 private:
  [[noreturn]] void wrong_type(ElementType wanted) const;
  void expect_size(std::size_t count) const;

  ElementType type_ = ElementType::Undefined;
  Shape shape_;
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
  const Device* device_ = nullptr;
};

}  // namespace whimbrel
