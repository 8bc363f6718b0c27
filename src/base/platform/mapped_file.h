#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "whimbrel/io.h"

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

  Storage probe() const;

  // Copies without the mapping. Throws InvalidModel if the file has become shorter.
  void read(int64_t offset, std::span<std::byte> target) const;

  // Faults every page in, and returns how many there are.
  int64_t touch() const;

  // Takes a part's pages out of the process's resident memory, with or without those that the system mapped around
  // them. They come back if they are read again.
  void release(std::span<const std::byte> part, bool with_neighbours) const noexcept;

 private:
  struct Descriptor {
    int number;
    ~Descriptor();
  };

  Descriptor file_;
  std::span<const std::byte> bytes_;
  FileStamp stamp_;
};

}  // namespace whimbrel::platform
