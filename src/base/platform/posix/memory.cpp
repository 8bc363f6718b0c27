#if !defined(_WIN32)
#include "base/platform/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "base/once.h"
#include "base/platform/cgroup.h"
#include "base/rounding.h"

namespace whimbrel::platform {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::byte* map_anonymous(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
}

}  // namespace

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void* allocate_pages(size_t bytes) {
  if (bytes < kHugePage) return map_anonymous(bytes);
  if (bytes > SIZE_MAX / 2) return nullptr;
  // Huge pages fault in several times faster, and only an aligned range can have them.
  const size_t size = align_up(bytes, page_size());
  std::byte* mapped = map_anonymous(size + kHugePage);
  if (mapped == nullptr) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = align_up(address, kHugePage) - address;
  if (lead > 0) munmap(mapped, lead);
  munmap(mapped + lead + size, kHugePage - lead);
#if defined(MADV_HUGEPAGE)
  madvise(mapped + lead, size, MADV_HUGEPAGE);
#endif
  return mapped + lead;
}

void free_pages(void* data, size_t bytes) noexcept { munmap(data, bytes); }

void discard_pages(void* data, size_t bytes) noexcept {
  const size_t page = page_size();
  const auto address = reinterpret_cast<uintptr_t>(data);
  const size_t lead = align_up(address, page) - address;
  if (bytes >= lead + page) madvise(static_cast<std::byte*>(data) + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}

size_t available_memory() {
  return once([] {
    const auto physical = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
    return std::min<size_t>(physical, cgroup_memory_limit().value_or(SIZE_MAX));
  });
}

void trim_heap() noexcept {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

}  // namespace whimbrel::platform
#endif
