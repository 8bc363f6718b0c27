#pragma once

#include <atomic>

namespace whimbrel {

// What the lambda `make` returned on the first call from that place. It is never destroyed.
//
// A static variable is made under a lock, which the child of a fork may inherit from a thread that it does not have.
// Here, threads that come at once each make a value, and all but one are dropped.
template <class Make>
auto& once(const Make& make) {
  using Value = decltype(make());
  static constinit std::atomic<Value*> kept{nullptr};
  Value* known = kept.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto* made = new Value(make());
  if (kept.compare_exchange_strong(known, made)) return *made;
  delete made;
  return *known;
}

}  // namespace whimbrel
