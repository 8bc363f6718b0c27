#if !defined(_WIN32)
#include "base/platform/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/platform/memory.h"
#include "base/rounding.h"

namespace whimbrel::platform {
namespace {

constexpr size_t kProbedBytes = size_t{64} << 20;

#if defined(__APPLE__)
using Residence = char;
const timespec& modified(const struct stat& status) { return status.st_mtimespec; }
#else
using Residence = unsigned char;
const timespec& modified(const struct stat& status) { return status.st_mtim; }
#endif

FileStamp stamp_of(const struct stat& status) {
  return {status.st_ino, status.st_size, modified(status).tv_sec * 1'000'000'000 + modified(status).tv_nsec};
}

[[noreturn]] void fail_with_errno(const char* action) {
  const int cause = errno;
  fail(cause == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::InvalidModel, "cannot {} the file: {}", action,
       std::generic_category().message(cause));
}

}  // namespace

std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error) {
  return std::filesystem::weakly_canonical(path, error);
}

MappedFile::Descriptor::~Descriptor() {
  if (number >= 0) ::close(number);
}

// Without O_NONBLOCK, opening a named pipe waits for a writer.
MappedFile::MappedFile(const std::string& path) : file_{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat status {};
  if (file_.number < 0 || fstat(file_.number, &status) != 0) fail_with_errno("open");
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidModel, "it is {}, not a regular file",
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  }
  stamp_ = stamp_of(status);
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file_.number, 0);
  if (data == MAP_FAILED) fail_with_errno("map");
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

FileStamp MappedFile::current_stamp() const {
  struct stat status {};
  if (fstat(file_.number, &status) != 0) fail_with_errno("read");
  return stamp_of(status);
}

bool MappedFile::has_recent_writer([[maybe_unused]] std::chrono::milliseconds within) const {
#if defined(F_SETLEASE)
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(stamp_.modified_ns);
  if (std::chrono::abs(age) > within) return false;
  // Linux refuses a read lease on a file that is open for writing. A writer that arrives during the lease raises a
  // signal, so choose SIGURG, which is ignored by default.
  if (fcntl(file_.number, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(file_.number, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(file_.number, F_SETLEASE, F_UNLCK);
#endif
  return false;
}

std::span<std::byte> MappedFile::blank() {
  if (bytes_.empty()) return {};
  auto* data = const_cast<std::byte*>(bytes_.data());
  if (mmap(data, bytes_.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
           0) == MAP_FAILED)
    fail_with_errno("map");
#if defined(MADV_NOHUGEPAGE)
  madvise(data, bytes_.size(), MADV_NOHUGEPAGE);
#endif
  return {data, bytes_.size()};
}

Storage MappedFile::probe() const {
  const size_t length = std::min(bytes_.size(), kProbedBytes);
  std::vector<Residence> pages(align_up(length, page_size()) / page_size());
  if (pages.empty() || mincore(const_cast<std::byte*>(bytes_.data()), length, pages.data()) != 0)
    return Storage::Unknown;
  const size_t resident = std::count_if(pages.begin(), pages.end(), [](Residence page) { return (page & 1) != 0; });
  return 2 * resident > pages.size() ? Storage::Warm : Storage::Cold;
}

void MappedFile::read(int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    const ssize_t count = pread(file_.number, target.data(), target.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno("read");
    if (count == 0) fail(ErrorCode::InvalidModel, "the file was truncated while it was being read");
    target = target.subspan(count);
    offset += count;
  }
}

}  // namespace whimbrel::platform
#endif
