#pragma once

// AddressSanitizer knows only the heap's own blocks, so an allocator that divides them tells it which bytes are in use.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define WHIMBREL_ASAN 1
#endif
#endif

#if defined(__SANITIZE_ADDRESS__) || defined(WHIMBREL_ASAN)
#include <sanitizer/asan_interface.h>
namespace whimbrel {
constexpr bool kPoisons = true;
}
#else
#define ASAN_POISON_MEMORY_REGION(data, size) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(data, size) static_cast<void>(0)
namespace whimbrel {
constexpr bool kPoisons = false;
}
#endif
