#if !defined(_WIN32)
#include "base/platform/new_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/fail.h"

namespace whimbrel::platform {

NewFile::NewFile(std::string target)
    : target_(std::move(target)), folder_(std::filesystem::path(target_).parent_path()) {
  if (folder_.empty()) folder_ = ".";
  struct stat old {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode))
    fail(ErrorCode::InvalidArgument, "cannot replace '{}': it is not a regular file", target_);
#if defined(O_TMPFILE)
  // A file without a name leaves nothing behind if the process is killed. Naming it later goes through /proc.
  if (access("/proc/self/fd", X_OK) == 0) descriptor_ = open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
  if (descriptor_ < 0) {
    temporary_ = unique_name(target_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) fail_with_errno("create");
  if (replaces) fchmod(descriptor_, old.st_mode & 0777);
}

NewFile::~NewFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void NewFile::fail_with_errno(const char* action) const {
  fail(ErrorCode::InvalidArgument, "cannot {} '{}': {}", action, target_, std::generic_category().message(errno));
}

void NewFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail_with_errno("write");
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void NewFile::flush() const {
#if defined(__APPLE__)
  // On macOS, fsync leaves the data in the drive's cache. F_FULLFSYNC does not, but some file systems lack it.
  if (fcntl(descriptor_, F_FULLFSYNC) == 0) return;
#endif
  if (fsync(descriptor_) != 0) fail_with_errno("write");
}

void NewFile::publish(const std::string& path) {
  const std::string name = temporary_.empty() ? unique_name(path) : temporary_;
  const std::string self = "/proc/self/fd/" + std::to_string(descriptor_);
  if (temporary_.empty() && linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_with_errno("create");
  if (rename(name.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(name.c_str());
    errno = cause;
    fail_with_errno("replace");
  }
  // Syncing the folder makes renames survive a power cut in the order in which they were made.
  if (const int folder = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

}  // namespace whimbrel::platform
#endif
