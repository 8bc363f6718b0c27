#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace whimbrel::platform {

// A file that nobody sees until it is whole. Failures are InvalidArgument, and name the target.
class NewFile {
 public:
  // Creates the file in the folder of `target`, with the permissions of the existing target, if any.
  explicit NewFile(std::string target);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  // Any threads may write at once.
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  // Waits until the disk has it all. A full disk shows here at the latest.
  void flush() const;

  // Atomically gives it this name in the target's folder. It may be given several.
  void publish(const std::string& path);
  // Whether the file system lets it have more than one name.
  bool can_have_two_names() const { return temporary_.empty(); }

  // A name beside `path` that no file has.
  static std::string unique_name(const std::string& path);

 private:
  [[noreturn]] void fail_with_errno(const char* action) const;

  std::string target_;
  std::string folder_;
  // The file's temporary name. Empty if the file system supports unnamed files (O_TMPFILE).
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace whimbrel::platform
