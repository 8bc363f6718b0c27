#include "memory/shortage.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace whimbrel {
namespace {

std::atomic<bool> active, lasting, struck;
std::atomic<int64_t> left, blocks, pages, mappings_refused;

bool refuses() {
  if (!active) return false;
  const int64_t before = left--;
  return (before == 0 || (before < 0 && lasting)) && (struck = true);
}

void* take(size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(max_align_t)}) noexcept {
  void* data = nullptr;
  if (refuses() || posix_memalign(&data, std::max(static_cast<size_t>(alignment), sizeof(data)), bytes) != 0)
    return nullptr;
  ++blocks;
  return data;
}

void* or_throw(void* data) { return data != nullptr ? data : throw std::bad_alloc(); }

void give_back(void* data) noexcept {
  blocks -= data != nullptr ? 1 : 0;
  std::free(data);
}

int64_t pages_in(size_t bytes) { return (static_cast<int64_t>(bytes) + getpagesize() - 1) / getpagesize(); }

}  // namespace

Shortage::Shortage(int64_t granted, bool lasts) {
  left = granted;
  lasting = lasts;
  struck = false;
  active = true;
}

Shortage::~Shortage() { active = false; }

bool Shortage::has_struck() { return struck; }

Holdings holdings() { return {blocks, pages, mappings_refused}; }

}  // namespace whimbrel

using namespace whimbrel;

#pragma GCC visibility push(default)

// A sanitizer has its own of each form, which does not fall back on the plain one.
void* operator new(size_t bytes) { return or_throw(take(bytes)); }
void* operator new[](size_t bytes) { return or_throw(take(bytes)); }
void* operator new(size_t bytes, std::align_val_t alignment) { return or_throw(take(bytes, alignment)); }
void* operator new[](size_t bytes, std::align_val_t alignment) { return or_throw(take(bytes, alignment)); }
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return take(bytes); }
void* operator new[](size_t bytes, const std::nothrow_t&) noexcept { return take(bytes); }
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return take(bytes, alignment);
}
void operator delete(void* data) noexcept { give_back(data); }
void operator delete[](void* data) noexcept { give_back(data); }
void operator delete(void* data, size_t) noexcept { give_back(data); }
void operator delete[](void* data, size_t) noexcept { give_back(data); }
void operator delete(void* data, std::align_val_t) noexcept { give_back(data); }
void operator delete[](void* data, std::align_val_t) noexcept { give_back(data); }
void operator delete(void* data, size_t, std::align_val_t) noexcept { give_back(data); }
void operator delete[](void* data, size_t, std::align_val_t) noexcept { give_back(data); }

extern "C" void* mmap(void* place, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  if (refuses()) {
    ++mappings_refused;
    errno = ENOMEM;
    return MAP_FAILED;
  }
  auto* data = reinterpret_cast<void*>(syscall(SYS_mmap, place, bytes, protection, flags, file, offset));
  if (data != MAP_FAILED && (flags & MAP_FIXED) == 0) pages += pages_in(bytes);
  return data;
}

extern "C" int munmap(void* data, size_t bytes) noexcept {
  pages -= pages_in(bytes);
  return static_cast<int>(syscall(SYS_munmap, data, bytes));
}

#pragma GCC visibility pop
