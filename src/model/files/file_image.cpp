#include "model/files/file_image.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/fail.h"
#include "base/platform/memory.h"
#include "base/platform/sha256.h"

namespace whimbrel {
namespace {

// Files are streamed in pieces that fit the L2 cache.
constexpr size_t kStreamPiece = size_t{256} << 10;
// Moving a table out of a copy in pieces keeps it from being resident twice.
constexpr size_t kMovePiece = size_t{2} << 20;
// A larger buffer is not kept for the next weight.
constexpr size_t kMostStagedBytes = size_t{16} << 20;
constexpr std::chrono::milliseconds kSettlingTime{250};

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

// A long write() changes the modification time only when it starts, so wait for a recent writer to finish.
FileImage::FileImage(std::string path, std::shared_ptr<BlockTransfer> transfer)
    : path_(std::move(path)), file_(std::in_place, path_), transfer_(std::move(transfer)) {
  constexpr std::chrono::milliseconds kPause{5};
  for (auto waited = kPause; waited < kSettlingTime && file_->has_recent_writer(kSettlingTime); waited += kPause) {
    std::this_thread::sleep_for(kPause);
    file_.emplace(path_);
  }
  stamp_ = file_->stamp();
  bytes_ = file_->bytes();
}

void FileImage::fetch(LoadMode mode, bool touch_pages) {
  const auto size = static_cast<int64_t>(bytes_.size());
  stays_mapped_ = file_ && mode == LoadMode::Mapped;
  const Storage storage = file_ && !stays_mapped_ && mode != LoadMode::MetadataOnly ? file_->probe() : Storage::Mapped;
  if (file_) policy_ = transfer_->plan(storage, size);

  if (mode == LoadMode::Copy) {
    copy_ = Buffer(bytes_.size());
    read_into(0, {copy_.data(), copy_.size()});
    bytes_ = {copy_.data(), copy_.size()};
    is_copy_ = true;
    file_.reset();
  } else if (stays_mapped_) {
    if (touch_pages) transfer_->trace.pages_touched += file_->touch();
  } else if (file_) {
    is_on_demand_ = true;
    bytes_ = file_->blank();
    // Long reads fill the page cache much faster than those of a load that hops through the file.
    const auto warm = [&](int64_t offset, int64_t length) { stream(*file_, offset, length, [](auto) {}); };
    if (storage == Storage::Cold) transfer_->run(policy_, size, warm);
  }
}

void FileImage::give_up_descriptor() {
  if (file_) file_->close();
}

void FileImage::with_open_file(FunctionRef<void(const platform::MappedFile&)> action) const {
  std::optional<platform::MappedFile> reopened;
  const platform::MappedFile& file = file_ && file_->is_open() ? *file_ : reopened.emplace(path_);
  action(file);
  if (file.current_stamp() != stamp_)
    fail(ErrorCode::IntegrityError, "'{}' has changed while it was being read", path_);
}

void FileImage::read_into(int64_t offset, std::span<std::byte> target) {
  if (!file_ || stays_mapped_) {
    std::copy_n(bytes_.begin() + offset, target.size(), target.begin());
    return;
  }
  with_open_file([&](const platform::MappedFile& file) {
    transfer_->run(policy_, std::ssize(target),
                   [&](int64_t start, int64_t length) { file.read(offset + start, target.subspan(start, length)); });
  });
}

void FileImage::load_range(size_t begin, size_t end) {
  if (is_on_demand_ && begin < end)
    copy_out(bytes_.subspan(begin, end - begin), const_cast<std::byte*>(&bytes_[begin]));
}

void FileImage::copy_out(std::span<const std::byte> part, void* target) {
  if (!part.empty()) read_into(part.data() - bytes_.data(), {static_cast<std::byte*>(target), part.size()});
}

const std::byte* FileImage::stage(std::span<const std::byte> part) {
  if (!is_on_demand_) return part.data();
  if (staged_.size() < part.size()) {
    staged_ = Buffer();
    staged_ = Buffer(part.size());
  }
  // Starting workers would cost more than they save on a weight that then stays in this core's cache.
  with_open_file([&](const platform::MappedFile& file) {
    file.read(part.data() - bytes_.data(), {staged_.data(), part.size()});
  });
  transfer_->trace.physical_bytes += std::ssize(part);
  return staged_.data();
}

void FileImage::note_tensor(std::span<const std::byte> part) {
  const std::byte* end = part.data() + part.size();
  const auto next = tensors_.lower_bound(part.data());
  if (next != tensors_.end() && next->first < end) keeps_bytes_ = true;
  if (next != tensors_.begin() && std::prev(next)->second > part.data()) keeps_bytes_ = true;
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
  if (staged_.size() > kMostStagedBytes) staged_ = Buffer();
  if (stays_mapped_ || (is_copy_ && !keeps_bytes_))
    platform::discard_pages(const_cast<std::byte*>(part.data()), part.size());
}

std::string FileImage::digest() const {
  Sha256 hash;
  if (file_) {
    with_open_file([&](const platform::MappedFile& file) {
      stream(file, 0, stamp_.size, [&](std::span<const std::byte> piece) {
        check_load_stop(transfer_->stop);
        hash.add(piece);
      });
    });
  } else {
    hash.add(bytes_);
  }
  return hash.finish();
}

}  // namespace whimbrel
