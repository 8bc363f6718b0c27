#include "model/constant.h"

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/platform/mapped_file.h"

namespace whimbrel {
namespace {

// Copying in pieces keeps a large table from being resident twice.
constexpr size_t kPiece = size_t{2} << 20;

}  // namespace

Constant::Constant(ElementType type, Shape shape, const std::byte* bytes,
                   std::shared_ptr<const platform::MappedFile> file)
    : tensor_(Tensor::view(type, std::move(shape), bytes)), borrowed_(true), file_(std::move(file)) {}

Constant::~Constant() {
  if (file_) file_->release({static_cast<const std::byte*>(tensor_.raw_data()), tensor_.byte_size()});
}

const Tensor& Constant::tensor() {
  if (!borrowed_) return tensor_;
  Tensor copy = allocate_tensor(type(), shape(), page_allocator());
  const std::span source(static_cast<const std::byte*>(unaligned_data()), tensor_.byte_size());
  for (size_t offset = 0; offset < source.size(); offset += kPiece) {
    const auto piece = source.subspan(offset, std::min(kPiece, source.size() - offset));
    std::memcpy(static_cast<std::byte*>(copy.raw_data()) + offset, piece.data(), piece.size());
    if (file_) file_->release(piece);
  }
  tensor_ = std::move(copy);
  borrowed_ = false;
  file_.reset();
  return tensor_;
}

}  // namespace whimbrel
