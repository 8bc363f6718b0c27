#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "base/rounding.h"
#include "whimbrel/allocator.h"
#include "whimbrel/tensor.h"

namespace whimbrel {

// Owned, aligned, uninitialised memory for what lives long, such as packed weights. A large one has pages of its own,
// which go straight back to the system.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  size_t size() const { return size_; }
  template <class T = std::byte>
  T* data() {
    return static_cast<T*>(data_);
  }
  template <class T = std::byte>
  const T* data() const {
    return static_cast<const T*>(data_);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  void* data_ = nullptr;
  size_t size_ = 0;
};

// Throws OutOfMemory where the allocator has none.
void* allocate_from(Allocator& allocator, size_t bytes);

// The C++ heap, which keeps freed memory warm for the next run's outputs.
const std::shared_ptr<Allocator>& heap_allocator();

// The memory that Buffer uses.
const std::shared_ptr<Allocator>& page_allocator();

// The bytes that this thread has taken from page_allocator(), less those that it has given back. Across a load, the
// difference is the weights.
int64_t page_bytes_held();

// A tensor whose numbers are uninitialised. Strings are empty.
Tensor allocate_tensor(ElementType type, Shape shape, const std::shared_ptr<Allocator>& allocator = heap_allocator());

// Whether allocate_tensor took the tensor's memory from this allocator.
bool allocated_by(const Tensor& tensor, const Allocator& allocator);

// Throws InvalidArgument for a tensor on a device.
void expect_on_host(const Tensor& tensor);

// Between host tensors of one type and size.
void copy_elements(const Tensor& source, Tensor& target);

}  // namespace whimbrel
