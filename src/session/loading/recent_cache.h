#pragma once

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <utility>
#include <vector>

#include "base/platform/leaf_lock.h"
#include "base/platform/per_process.h"
#include "exec/stop_request.h"

namespace whimbrel {

// The few values that were used most recently. Any threads may call it at once, and none holds a lock while it makes a
// value. A thread waits only for another that makes the same one, or while `capacity` others are being made, which
// bounds the memory.
template <class Key, class T>
class RecentCache {
 public:
  explicit RecentCache(size_t capacity) : capacity_(capacity) {}

  // If `make` throws, the cache is as it was. Throws Cancelled if `stop` asks for that during a wait.
  template <class Make>
  std::shared_ptr<T> get(const Key& key, const StopSource* stop, const Make& make) {
    if (std::shared_ptr<T> known = find(key)) return known;
    const Claim claim(unfinished_.get(), key, capacity_, stop);
    if (std::shared_ptr<T> known = find(key)) return known;
    std::shared_ptr<T> made = make();
    insert(key, made);
    return made;
  }

 private:
  // The keys whose values are being made.
  struct Unfinished {
    std::mutex mutex;
    std::condition_variable changed;
    std::vector<Key> keys;
  };

  // Keeps a key among the unfinished ones while it lives.
  class Claim {
   public:
    Claim(Unfinished& unfinished, const Key& key, size_t most, const StopSource* stop) : all_(unfinished), key_(key) {
      const auto is_free = [&] { return all_.keys.size() < most && std::ranges::count(all_.keys, key) == 0; };
      for (;; check_load_stop(stop)) {
        std::unique_lock lock(all_.mutex);
        if (!all_.changed.wait_for(lock, StopRequest::kPollInterval, is_free)) continue;
        all_.keys.push_back(key);
        return;
      }
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      const std::lock_guard lock(all_.mutex);
      std::erase(all_.keys, key_);
      all_.changed.notify_all();
    }

   private:
    Unfinished& all_;
    const Key& key_;
  };

  std::shared_ptr<T> find(const Key& key) {
    const auto lock = platform::lock_leaf(this);
    const auto entry = std::ranges::find_if(entries_, [&](const auto& known) { return known.first == key; });
    if (entry == entries_.end()) return nullptr;
    std::rotate(entry, entry + 1, entries_.end());
    return entries_.back().second;
  }

  void insert(const Key& key, const std::shared_ptr<T>& value) {
    std::shared_ptr<T> oldest;  // It is destroyed after the lock is released.
    const auto lock = platform::lock_leaf(this);
    entries_.emplace_back(key, value);
    if (entries_.size() <= capacity_) return;
    oldest = std::move(entries_.front().second);
    entries_.erase(entries_.begin());
  }

  const size_t capacity_;
  platform::PerProcess<Unfinished> unfinished_;
  std::vector<std::pair<Key, std::shared_ptr<T>>> entries_;  // The most recent is last.
};

}  // namespace whimbrel
