#include "base/platform/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/buffer.h"
#include "base/fail.h"

namespace whimbrel::platform {
namespace {

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

[[noreturn]] void fail_with_errno(const char* action) {
  const int cause = errno;
  fail(cause == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::InvalidModel, "cannot {} the file: {}", action,
       std::generic_category().message(cause));
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) fail_with_errno("open");
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidModel, "it is {}, not a regular file",
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  }
  stamp_ = {.inode = status.st_ino,
            .size = status.st_size,
            .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (data == MAP_FAILED) fail_with_errno("map");
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const noexcept {
  // A page fault maps the whole 64 KiB around it, which is also a multiple of every page size.
  constexpr size_t kWindow = size_t{64} << 10;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t begin = (offset - std::min(offset, kWindow)) / kWindow * kWindow;
  const size_t end = std::min(bytes_.size(), offset + part.size() + kWindow);
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace whimbrel::platform
