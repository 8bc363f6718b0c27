#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/memory/buffer.h"
#include "base/platform/mapped_file.h"
#include "base/threads/block_transfer.h"
#include "whimbrel/options.h"

namespace whimbrel {

// The bytes of a model or of its external data during a load: a mapping, a private copy, the caller's memory, or an
// open file that is read on demand. That last is the default, as a mapping does not survive a truncation. Its bytes()
// then only give each part an address, and hold no more than has been brought in.
//
// A read from a file that has changed since it was opened is an IntegrityError. One thread at a time, except for
// digest().
class FileImage {
 public:
  FileImage(std::string path, std::shared_ptr<BlockTransfer> transfer);
  explicit FileImage(std::span<const std::byte> memory) : bytes_(memory) {}

  // Prepares the bytes as the mode says. Call it once, before reading them.
  void fetch(LoadMode mode, bool touch_pages);
  // From now on, each read opens the file again.
  void give_up_descriptor();
  // From now on, a copy stays whole when its tensors are released.
  void keep_bytes() { keeps_bytes_ = true; }

  // Makes a range of bytes() readable.
  void load_range(size_t begin, size_t end);
  bool is_on_demand() const { return is_on_demand_; }
  // A part's bytes. If they had to be read, they last until the next call.
  const std::byte* stage(std::span<const std::byte> part);
  void copy_out(std::span<const std::byte> part, void* target);

  std::span<const std::byte> bytes() const { return bytes_; }
  const std::string& path() const { return path_; }
  const platform::FileStamp& stamp() const { return stamp_; }
  // Whether tensors may point into it after the load.
  bool stays_mapped() const { return stays_mapped_; }

  // Tensors in an external file may share bytes, which then must outlast each of them.
  void note_tensor(std::span<const std::byte> part);

  // Both functions free the part's pages: the caller promises not to read it through this image again.
  void move_out(std::span<const std::byte> part, void* target);
  void release(std::span<const std::byte> part) noexcept;

  // SHA-256 in hex. A file is read a piece at a time, so this takes no memory, and another thread may do it
  // during the load. A copy must not have released anything yet.
  std::string digest() const;
  bool is_copy() const { return is_copy_; }

 private:
  void with_open_file(FunctionRef<void(const platform::MappedFile&)> action) const;
  void read_into(int64_t offset, std::span<std::byte> target);

  std::string path_;
  std::optional<platform::MappedFile> file_;
  std::shared_ptr<BlockTransfer> transfer_;
  IoPolicy policy_;
  platform::FileStamp stamp_;
  Buffer copy_;
  Buffer staged_;
  std::span<const std::byte> bytes_;
  bool is_copy_ = false;
  bool is_on_demand_ = false;
  bool stays_mapped_ = false;
  std::map<const std::byte*, const std::byte*> tensors_;
  // Set if releasing a part must not free its pages, because tensors overlap or the model will be written out.
  bool keeps_bytes_ = false;
};

}  // namespace whimbrel
