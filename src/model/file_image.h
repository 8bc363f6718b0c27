#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/block_transfer.h"
#include "base/buffer.h"
#include "base/platform/mapped_file.h"
#include "whimbrel/options.h"

namespace whimbrel {

// The bytes of a model or of its external data during a load: a mapping, a private copy, or the caller's memory.
// One thread at a time, except for digest().
class FileImage {
 public:
  FileImage(const std::string& path, std::shared_ptr<BlockTransfer> transfer);
  explicit FileImage(std::span<const std::byte> memory) : bytes_(memory) {}

  // Brings the bytes in as the mode says. Call it once, before reading them.
  void fetch(LoadMode mode, bool touch_pages);

  std::span<const std::byte> bytes() const { return bytes_; }
  const platform::FileStamp& stamp() const { return stamp_; }
  // Whether tensors may point into it after the load.
  bool stays_mapped() const { return stays_mapped_; }

  // Tensors in an external file may share bytes, which then must outlast each of them.
  void note_tensor(std::span<const std::byte> part);

  // Each says that the part will not be read through this image again.
  void move_out(std::span<const std::byte> part, void* target);
  void release(std::span<const std::byte> part) noexcept;

  // SHA-256 in hex. A mapped file is read around its mapping, so this takes no memory, and another thread may do it
  // during the load. A copy must not have released anything yet.
  std::string digest() const;
  bool is_copy() const { return is_copy_; }

 private:
  void read_into(int64_t offset, std::span<std::byte> target);

  std::optional<platform::MappedFile> file_;
  std::shared_ptr<BlockTransfer> transfer_;
  IoPolicy policy_;
  platform::FileStamp stamp_;
  Buffer copy_;
  std::span<const std::byte> bytes_;
  bool is_copy_ = false;
  bool stays_mapped_ = false;
  std::map<const std::byte*, const std::byte*> tensors_;
  bool tensors_overlap_ = false;
};

}  // namespace whimbrel
