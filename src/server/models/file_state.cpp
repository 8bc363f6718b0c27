#include "server/models/file_state.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace whimbrel::server {
namespace {

#if defined(__linux__)
// A file that has been still for so long is at rest, whatever else it shows.
constexpr time_t kLongestPause = 60;
// A saved model leaves smaller ones before its aligned tensors.
constexpr off_t kLargeHole = 64 << 10;

// Linux refuses a read lease on a file that is open for writing. A writer that arrives during the lease raises a
// signal, so choose SIGURG, which is ignored by default.
bool has_writer(int file) {
  if (fcntl(file, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(file, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(file, F_SETLEASE, F_UNLCK);
  return false;
}

bool has_large_hole(int file, off_t size) {
  for (off_t hole = lseek(file, 0, SEEK_HOLE); hole >= 0 && hole < size;) {
    const off_t data = lseek(file, hole, SEEK_DATA);
    if (data < 0 || data - hole > kLargeHole) return true;
    hole = lseek(file, data, SEEK_HOLE);
  }
  return false;
}
#endif

}  // namespace

std::string stamp_of(const std::filesystem::path& file) {
  struct stat status {};
  if (stat(file.string().c_str(), &status) != 0) return "";
  std::error_code ignored;
#if defined(__linux__)
  const int64_t changed = status.st_ctim.tv_sec * 1'000'000'000 + status.st_ctim.tv_nsec;
#else
  const int64_t changed = status.st_ctime;
#endif
  return fmt::format("{} {} {} {} {} {}\n", file.string(), status.st_ino, status.st_size, status.st_mode, changed,
                     std::filesystem::last_write_time(file, ignored).time_since_epoch().count());
}

bool is_being_written([[maybe_unused]] const std::filesystem::path& file) {
#if defined(__linux__)
  struct stat status {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      std::time(nullptr) - status.st_ctime > kLongestPause)
    return false;
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return false;
  const bool is_unfinished = has_writer(descriptor) || has_large_hole(descriptor, status.st_size);
  close(descriptor);
  return is_unfinished;
#else
  return false;
#endif
}

}  // namespace whimbrel::server
