#include "model/graph/constant.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory/buffer.h"
#include "base/platform/leaf_lock.h"
#include "model/files/file_image.h"

namespace whimbrel {
namespace {

std::span<const std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.raw_data()), tensor.byte_size()};
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.raw_data()) % std::max(1, bit_width(tensor.type()) / 8) == 0;
}

}  // namespace

Constant::Constant(ElementType type, Shape shape, const std::byte* bytes, std::shared_ptr<FileImage> image)
    : tensor_(Tensor::view(type, std::move(shape), bytes)), image_(std::move(image)) {}

ConstantPtr Constant::without_data(ElementType type, Shape shape) {
  // A view must point somewhere, and nothing reads this one.
  static constexpr std::max_align_t kNothing{};
  const auto constant = std::make_shared<Constant>(Tensor::view(type, std::move(shape), &kNothing));
  constant->has_no_data_ = true;
  return constant;
}

Constant::~Constant() {
  if (image_) image_->release(bytes_of(tensor_));
}

const void* Constant::unaligned_part(size_t offset, size_t bytes) const {
  const std::span part = bytes_of(tensor_).subspan(offset, bytes);
  return image_ ? image_->stage(part) : part.data();
}

bool Constant::stays_mapped() const { return image_ && image_->stays_mapped() && is_aligned(tensor_); }

std::shared_ptr<const void> Constant::find_derived(const std::string& key) const {
  const auto lock = platform::lock_leaf(this);
  for (const auto& [known_key, form] : derived_) {
    if (std::shared_ptr<const void> alive = known_key == key ? form.lock() : nullptr) return alive;
  }
  return nullptr;
}

void Constant::add_derived(const std::string& key, const std::shared_ptr<const void>& form) {
  const auto lock = platform::lock_leaf(this);
  std::erase_if(derived_, [](const auto& known) { return known.second.expired(); });
  derived_.emplace_back(key, form);
}

const Tensor& Constant::tensor() {
  if (has_no_data_) fail(ErrorCode::UnsupportedOperator, "the tensor's elements have not been read");
  if (!image_) return tensor_;
  if (stays_mapped()) {
    tensor_ = Tensor::view(type(), shape(), unaligned_data(), image_);
  } else {
    Tensor copy = allocate_tensor(type(), shape(), page_allocator());
    image_->move_out(bytes_of(tensor_), copy.raw_data());
    tensor_ = std::move(copy);
  }
  image_.reset();
  return tensor_;
}

}  // namespace whimbrel
