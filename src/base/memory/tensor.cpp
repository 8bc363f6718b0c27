#include "whimbrel/tensor.h"

#include <cstring>

#include "base/element_type.h"
#include "base/fail.h"
#include "base/memory/buffer.h"

namespace whimbrel {

Tensor::Tensor(ElementType type, Shape shape) : Tensor(allocate_tensor(type, std::move(shape))) {
  if (type != ElementType::String) std::memset(data_, 0, byte_size());
}

Tensor Tensor::view(ElementType type, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  if (bit_width(type) == 0) fail(ErrorCode::InvalidArgument, "{} is not an element type", static_cast<int>(type));
  Tensor tensor;
  tensor.type_ = type;
  tensor.size_ = element_count(shape);
  if (storage_bytes(type, tensor.size_) > 0 && data == nullptr) {
    fail(ErrorCode::InvalidArgument, "a tensor of shape {} needs data, but the pointer is null", shape);
  }
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::on_device(ElementType type, Shape shape, const Device& device, std::shared_ptr<const void> storage) {
  Tensor tensor = type == ElementType::Undefined ? Tensor() : view(type, std::move(shape), &device, std::move(storage));
  tensor.data_ = nullptr;
  tensor.device_ = &device;
  return tensor;
}

Tensor Tensor::to_host() const {
  if (device_ != nullptr && device_->copy_to_host != nullptr) return device_->copy_to_host(*this);
  expect_on_host(*this);
  return *this;
}

size_t Tensor::byte_size() const noexcept { return (static_cast<size_t>(size_) * bit_width(type_) + 7) / 8; }

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}", shape_, shape);
  Tensor tensor = *this;
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor Tensor::clone() const {
  if (type_ == ElementType::Undefined) return {};
  Tensor copy = allocate_tensor(type_, shape_);
  copy_elements(*this, copy);
  return copy;
}

void Tensor::wrong_type(ElementType wanted) const {
  expect_on_host(*this);
  fail(ErrorCode::InvalidArgument, "a tensor has type {}, but {} is needed", type_, wanted);
}

void Tensor::expect_size(size_t count) const {
  if (count != static_cast<size_t>(size_)) {
    fail(ErrorCode::InvalidArgument, "shape {} takes {} values, but {} were given", shape_, size_, count);
  }
}

}  // namespace whimbrel
