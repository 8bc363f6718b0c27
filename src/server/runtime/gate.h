#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>

namespace whimbrel::server {

/// Admission control: authenticates requests, and counts those in progress and their bytes. Any threads may call it at
/// once.
class Gate {
 public:
  /// A request's place inside. One thread at a time may use it.
  class Pass {
   public:
    Pass() = default;
    explicit Pass(Gate& gate);
    Pass(Pass&& other) noexcept;
    Pass& operator=(Pass other) noexcept;
    ~Pass();

    /// Throws a RequestError unless the request could hold so many bytes now.
    void check_room(size_t bytes) const;
    /// Like check_room(), and then charges the bytes to this request.
    void hold(size_t bytes);
    /// For an estimate of working memory: no more than all there is, so that a request alone always has room.
    void hold_at_most(size_t bytes);
    /// For a reply, whose work is done already. New requests are refused until there is room again, and queued ones
    /// wait.
    void hold_regardless(size_t bytes);

   private:
    Gate* gate_ = nullptr;
    int64_t bytes_ = 0;
  };

  /// An empty token lets everybody in.
  Gate(std::string token, int64_t max_bytes) : token_(std::move(token)), max_bytes_(max_bytes) {}

  // Each throws a RequestError.
  void check_authorization(std::string_view header) const;
  /// Take the Pass first, so that a drain cannot miss the request.
  void check_open() const;

  /// Returns once the replies that clients have yet to read leave room, or on the stop.
  void wait_for_room(const std::stop_token& stop);

  void close() { closed_ = true; }
  bool closed() const { return closed_; }
  int64_t requests() const { return requests_; }
  int64_t bytes() const { return bytes_; }

 private:
  void check_fits(int64_t own, int64_t all) const;
  void change_bytes(int64_t change);

  const std::string token_;
  const int64_t max_bytes_;
  std::atomic<bool> closed_ = false;
  std::atomic<int64_t> requests_ = 0;
  std::atomic<int64_t> bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable_any has_room_;
};

}  // namespace whimbrel::server
