#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace whimbrel {

// The few values that were used most recently. Any threads may call it at once; they make values one at a time.
template <class Key, class T>
class RecentCache {
 public:
  explicit RecentCache(size_t capacity) : capacity_(capacity) {}

  template <class Make>
  std::shared_ptr<T> get(const Key& key, const Make& make) {
    const std::lock_guard lock(mutex_);
    const auto entry =
        std::find_if(entries_.begin(), entries_.end(), [&](const auto& known) { return known.first == key; });
    if (entry != entries_.end()) {
      std::rotate(entry, entry + 1, entries_.end());
    } else {
      if (entries_.size() == capacity_) entries_.erase(entries_.begin());
      entries_.emplace_back(key, make());
    }
    return entries_.back().second;
  }

 private:
  const size_t capacity_;
  std::mutex mutex_;
  std::vector<std::pair<Key, std::shared_ptr<T>>> entries_;  // The most recent is last.
};

}  // namespace whimbrel
