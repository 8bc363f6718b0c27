#pragma once

#include <chrono>
#include <stop_token>

#include "server/gate.h"
#include "server/protocol/inference.h"
#include "server/refusal.h"

namespace whimbrel::server {

/// One request, as its transport hands it over. The functions are called in order, each on any thread.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual InferRequest decode() = 0;
  virtual void encode(const InferReply& reply) = 0;
  /// Called exactly once, also if the others have thrown. Null stands for success.
  virtual void finish(const Refusal* refusal) = 0;

  /// Finishes with what `work` throws, if anything. It must not throw once it has finished or handed the exchange on.
  template <class Work>
  void answering_failures(Work work) {
    try {
      work();
    } catch (...) {
      const Refusal refusal = Refusal::from(std::current_exception());
      finish(&refusal);
    }
  }

  Gate::Pass pass;
  /// It stops when the client has gone.
  std::stop_token stop_token;
  /// When the whole request was there. Its timeout counts from then.
  const std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
};

}  // namespace whimbrel::server
