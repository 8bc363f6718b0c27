#include "model/file_image.h"

#include <algorithm>
#include <cstring>

#include "base/platform/memory.h"
#include "base/sha256.h"

namespace whimbrel {
namespace {

// It fits the second-level cache.
constexpr size_t kStreamPiece = size_t{256} << 10;
// Moving a table out of a copy in pieces keeps it from being resident twice.
constexpr size_t kMovePiece = size_t{2} << 20;

template <class Consume>
void stream(const platform::MappedFile& file, int64_t offset, int64_t length, const Consume& consume) {
  Buffer piece(kStreamPiece);
  for (const int64_t end = offset + length; offset < end; offset += kStreamPiece) {
    const std::span bytes(piece.data(), std::min<size_t>(kStreamPiece, end - offset));
    file.read(offset, bytes);
    consume(bytes);
  }
}

}  // namespace

FileImage::FileImage(const std::string& path, std::shared_ptr<BlockTransfer> transfer)
    : file_(std::in_place, path), transfer_(std::move(transfer)), stamp_(file_->stamp()), bytes_(file_->bytes()) {}

void FileImage::fetch(LoadMode mode, bool touch_pages) {
  const auto size = static_cast<int64_t>(bytes_.size());
  stays_mapped_ = file_ && (mode == LoadMode::Mapped || mode == LoadMode::MetadataOnly);
  const Storage storage = file_ && !stays_mapped_ ? file_->probe() : Storage::Mapped;
  if (file_) policy_ = transfer_->plan(storage, size);

  if (mode == LoadMode::Copy) {
    copy_ = Buffer(bytes_.size());
    read_into(0, {copy_.data(), copy_.size()});
    bytes_ = {copy_.data(), copy_.size()};
    is_copy_ = true;
    file_.reset();
  } else if (storage == Storage::Cold) {
    // Long reads fill the page cache much faster than the faults of a parser that hops through the file.
    transfer_->run(policy_, size, [&](int64_t offset, int64_t length) { stream(*file_, offset, length, [](auto) {}); });
  } else if (stays_mapped_ && touch_pages && mode == LoadMode::Mapped) {
    transfer_->trace.pages_touched += file_->touch();
  }
}

void FileImage::read_into(int64_t offset, std::span<std::byte> target) {
  if (!file_) {
    std::copy_n(bytes_.begin() + offset, target.size(), target.begin());
    return;
  }
  transfer_->run(policy_, static_cast<int64_t>(target.size()),
                 [&](int64_t start, int64_t length) { file_->read(offset + start, target.subspan(start, length)); });
}

void FileImage::note_tensor(std::span<const std::byte> part) {
  const std::byte* end = part.data() + part.size();
  const auto next = tensors_.lower_bound(part.data());
  if (next != tensors_.end() && next->first < end) tensors_overlap_ = true;
  if (next != tensors_.begin() && std::prev(next)->second > part.data()) tensors_overlap_ = true;
  if (!part.empty()) tensors_.emplace_hint(next, part.data(), end);
}

void FileImage::move_out(std::span<const std::byte> part, void* target) {
  const size_t step = is_copy_ ? kMovePiece : part.size();
  for (size_t done = 0; done < part.size(); done += step) {
    const auto piece = part.subspan(done, std::min(step, part.size() - done));
    read_into(piece.data() - bytes_.data(), {static_cast<std::byte*>(target) + done, piece.size()});
    release(piece);
  }
}

void FileImage::release(std::span<const std::byte> part) noexcept {
  if (file_) file_->release(part, !stays_mapped_);
  if (is_copy_ && !tensors_overlap_) platform::discard_pages(const_cast<std::byte*>(part.data()), part.size());
}

std::string FileImage::digest() const {
  Sha256 hash;
  if (file_) {
    stream(*file_, 0, stamp_.size, [&](std::span<const std::byte> piece) { hash.add(piece); });
  } else {
    hash.add(bytes_);
  }
  return hash.finish();
}

}  // namespace whimbrel
