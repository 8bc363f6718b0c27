#pragma once

#include <chrono>
#include <stop_token>

#include "server/protocol/inference.h"
#include "server/runtime/gate.h"
#include "server/runtime/refusal.h"

namespace whimbrel::server {

/// One request, as its transport hands it over.
class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Called exactly once, on any thread. Null stands for success.
  virtual void finish(const RequestError* refusal) = 0;

  /// Finishes with what `work` throws, if anything. It must not throw once it has finished or handed the exchange on.
  template <class Work>
  void catching_errors(Work work) {
    try {
      work();
    } catch (...) {
      const RequestError refusal = RequestError::from(std::current_exception());
      finish(&refusal);
    }
  }

  Gate::Pass pass;
  /// It stops when the client has gone.
  std::stop_token stop_token;
  /// When the whole request was there. Its timeout counts from then.
  const std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
};

/// One with tensors. These are called in order, each on any thread, and finish() also if they have thrown.
class TensorExchange : public Exchange {
 public:
  virtual InferRequest decode() = 0;
  virtual void encode(const InferReply& reply) = 0;
};

}  // namespace whimbrel::server
