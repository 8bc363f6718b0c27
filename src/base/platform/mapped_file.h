#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace whimbrel::platform {

// Changes when a file is written or replaced.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// A whole file, read-only, in the address space. Any threads may call it at once.
class MappedFile {
 public:
  // Throws InvalidModel with the reason, but not the path.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  const FileStamp& stamp() const { return stamp_; }

  // Takes a part's pages out of the process's resident memory. They come back if they are read again.
  void release(std::span<const std::byte> part) const noexcept;

 private:
  std::span<const std::byte> bytes_;
  FileStamp stamp_;
};

}  // namespace whimbrel::platform
