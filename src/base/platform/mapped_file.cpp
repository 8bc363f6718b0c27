#include "base/platform/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "base/buffer.h"
#include "base/fail.h"
#include "base/platform/memory.h"

namespace whimbrel::platform {
namespace {

constexpr size_t kProbedBytes = size_t{64} << 20;

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

[[noreturn]] void fail_with_errno(const char* action) {
  const int cause = errno;
  fail(cause == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::InvalidModel, "cannot {} the file: {}", action,
       std::generic_category().message(cause));
}

}  // namespace

MappedFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

// Without O_NONBLOCK, opening a named pipe waits for a writer.
MappedFile::MappedFile(const std::string& path) : file_{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat status {};
  if (file_.number < 0 || fstat(file_.number, &status) != 0) fail_with_errno("open");
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidModel, "it is {}, not a regular file",
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  }
  stamp_ = {.inode = status.st_ino,
            .size = status.st_size,
            .modified_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
  if (status.st_size == 0) return;
  void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file_.number, 0);
  if (data == MAP_FAILED) fail_with_errno("map");
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

Storage MappedFile::probe() const {
  const size_t length = std::min(bytes_.size(), kProbedBytes);
  std::vector<unsigned char> pages(align_up(length, page_size()) / page_size());
  if (pages.empty() || mincore(const_cast<std::byte*>(bytes_.data()), length, pages.data()) != 0)
    return Storage::Unknown;
  const size_t resident = std::count_if(pages.begin(), pages.end(), [](unsigned char page) { return (page & 1) != 0; });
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

int64_t MappedFile::touch() const {
  int64_t pages = 0;
  const volatile std::byte* data = bytes_.data();
  for (size_t offset = 0, step = page_size(); offset < bytes_.size(); offset += step, ++pages) {
    [[maybe_unused]] const std::byte first = data[offset];
  }
  return pages;
}

void MappedFile::release(std::span<const std::byte> part, bool with_neighbours) const noexcept {
  // A page fault maps the whole 64 KiB around it.
  const size_t margin = with_neighbours ? size_t{64} << 10 : 0;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t begin = offset - std::min(offset, margin);
  discard_pages(const_cast<std::byte*>(bytes_.data()) + begin,
                std::min(bytes_.size(), offset + part.size() + margin) - begin);
}

}  // namespace whimbrel::platform
