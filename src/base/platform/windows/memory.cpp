#if defined(_WIN32)
#include "base/platform/memory.h"

#include "base/platform/windows/system.h"
#include "base/rounding.h"

namespace whimbrel::platform {

size_t page_size() {
  SYSTEM_INFO system{};
  GetSystemInfo(&system);
  return system.dwPageSize;
}

void* allocate_pages(size_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void free_pages(void* data, size_t /*bytes*/) noexcept { VirtualFree(data, 0, MEM_RELEASE); }

void discard_pages(void* data, size_t bytes) noexcept {
  const size_t page = page_size();
  const auto address = reinterpret_cast<uintptr_t>(data);
  const size_t lead = align_up(address, page) - address;
  if (bytes < lead + page) return;
  void* first = static_cast<std::byte*>(data) + lead;
  const size_t length = (bytes - lead) / page * page;
  // Reset pages are not written to the paging file, and unlocking pages that are not locked ends their residence.
  MEMORY_BASIC_INFORMATION region{};
  if (VirtualQuery(first, &region, sizeof(region)) != 0 && region.Type == MEM_PRIVATE)
    VirtualAlloc(first, length, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(first, length);
}

size_t available_memory() {
  static const size_t bytes = [] {
    MEMORYSTATUSEX status{.dwLength = sizeof(status)};
    return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : SIZE_MAX / 2;
  }();
  return bytes;
}

void trim_heap() noexcept {}

}  // namespace whimbrel::platform
#endif
