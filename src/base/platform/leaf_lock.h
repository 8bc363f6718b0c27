#pragma once

#include <mutex>

namespace whimbrel::platform {

// The lock of a few fields, which a fork waits for, so that the child finds it free and the fields whole. Objects share
// these locks, so whoever holds one takes no other, and runs no code of the caller's, a destructor included.
[[nodiscard]] std::unique_lock<std::mutex> lock_leaf(const void* owner);

}  // namespace whimbrel::platform
