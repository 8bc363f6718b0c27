#include "base/platform/leaf_lock.h"

#include <array>
#include <cstdint>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace whimbrel::platform {
namespace {

struct alignas(64) Stripe {
  std::mutex mutex;
};

// ThreadSanitizer lets a thread hold 64 locks at most.
constexpr size_t kStripes = 31;

// Never destroyed, since other threads may go on while the process exits.
auto& stripes = *new std::array<Stripe, kStripes>;

#if !defined(_WIN32)
void lock_all() {
  for (Stripe& stripe : stripes) stripe.mutex.lock();
}

void unlock_all() {
  for (Stripe& stripe : stripes) stripe.mutex.unlock();
}

[[maybe_unused]] const int kRegistered = pthread_atfork(lock_all, unlock_all, unlock_all);
#endif

}  // namespace

std::unique_lock<std::mutex> lock_leaf(const void* owner) {
  return std::unique_lock(stripes[reinterpret_cast<uintptr_t>(owner) % kStripes].mutex);
}

}  // namespace whimbrel::platform
