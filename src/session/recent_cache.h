#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "base/platform/leaf_lock.h"
#include "base/platform/per_process.h"

namespace whimbrel {

// The few values that were used most recently. Any threads may call it at once. They make values one at a time, which
// holds up no thread whose value is there.
template <class Key, class T>
class RecentCache {
 public:
  explicit RecentCache(size_t capacity) : capacity_(capacity) {}

  template <class Make>
  std::shared_ptr<T> get(const Key& key, const Make& make) {
    if (std::shared_ptr<T> known = find(key)) return known;
    const std::lock_guard making(making_.get());
    if (std::shared_ptr<T> known = find(key)) return known;
    make_room();
    std::shared_ptr<T> made = make();
    const auto lock = platform::lock_leaf(this);
    entries_.emplace_back(key, made);
    return made;
  }

 private:
  std::shared_ptr<T> find(const Key& key) {
    const auto lock = platform::lock_leaf(this);
    const auto entry = std::ranges::find_if(entries_, [&](const auto& known) { return known.first == key; });
    if (entry == entries_.end()) return nullptr;
    std::rotate(entry, entry + 1, entries_.end());
    return entries_.back().second;
  }

  void make_room() {
    std::shared_ptr<T> oldest;  // It goes after the lock.
    const auto lock = platform::lock_leaf(this);
    if (entries_.size() < capacity_) return;
    oldest = std::move(entries_.front().second);
    entries_.erase(entries_.begin());
  }

  const size_t capacity_;
  platform::PerProcess<std::mutex> making_;
  std::vector<std::pair<Key, std::shared_ptr<T>>> entries_;  // The most recent is last.
};

}  // namespace whimbrel
