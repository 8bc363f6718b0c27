#pragma once

#include <array>
#include <atomic>
#include <thread>

#include "server/models/repository.h"
#include "server/runtime/gate.h"
#include "server/runtime/workers.h"

namespace whimbrel::server {

/// Replies, counted by their Status.
using ReplyCounts = std::array<std::atomic<uint64_t>, 600>;

/// What HTTP and gRPC both stand on. Any threads may use it at once.
struct Service {
  Service(const ServeOptions& given, std::string token)
      : options(given), gate(std::move(token), options.max_buffered_bytes), repository(options, workers, gate) {}

  static unsigned worker_count() { return std::clamp(std::thread::hardware_concurrency() / 2, 2U, 8U); }

  bool ready() const { return !terminating && repository.ready(); }

  /// Throws a RequestError for a model that is unknown.
  bool ready(std::string_view model, std::string_view version) const {
    try {
      return repository.find(model, version)->diagnostics().healthy > 0 && !terminating;
    } catch (const RequestError& refusal) {
      if (refusal.status() != Status::Unavailable) throw;
      return false;
    }
  }

  const ServeOptions options;
  Gate gate;
  /// For decoding and encoding.
  Workers workers{worker_count()};
  Repository repository;
  /// For the clients' loads and unloads, which take long.
  Workers control{1};

  std::atomic<bool> terminating = false;
  std::atomic<int64_t> http_connections = 0;
  ReplyCounts http_replies{};
  ReplyCounts grpc_replies{};
};

/// PEM text. Both are empty without TLS.
struct TlsIdentity {
  std::string chain;
  std::string key;
};

}  // namespace whimbrel::server
