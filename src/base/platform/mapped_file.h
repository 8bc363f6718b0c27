#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

#include "whimbrel/io.h"

namespace whimbrel::platform {

// Changes when a file is written or replaced.
struct FileStamp {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// Where the path leads, through all links. Of a file that does not exist, as far as it can be followed.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);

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

  // The current stamp of the open file. It does not change when another file is renamed onto the same path.
  FileStamp current_stamp() const;
  // Whether it has been written within that time, and is still open for writing. False where the system does not tell.
  bool has_recent_writer(std::chrono::milliseconds within) const;

  Storage probe() const;

  // Puts zeros of the process's own in the mapping's place, which take no memory until they are written. Unlike a
  // mapping they survive a truncation. bytes() may move.
  std::span<std::byte> blank();
  // Closes the descriptor and keeps the mapping. Afterwards only bytes() may be called.
  void close() noexcept { [[maybe_unused]] const Descriptor closed{std::exchange(file_.number, -1)}; }
  bool is_open() const { return file_.number >= 0; }

  // Copies without the mapping. Throws InvalidModel if the file has become shorter.
  void read(int64_t offset, std::span<std::byte> target) const;

  // Faults every page in, and returns how many there are.
  int64_t touch() const;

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
