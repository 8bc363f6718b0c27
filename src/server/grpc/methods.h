#pragma once

#include <functional>

#include "server/service/service.h"

// The methods of inference.proto, from bytes to bytes.
namespace whimbrel::server {

struct GrpcMethod {
  std::string_view name;
  /// Null for an inference.
  std::string (*answer)(Service&, const std::string& message) = nullptr;
  bool streams = false;
  /// It then needs no token, and is answered whatever the load.
  bool checks_health = false;
};

/// For a path such as /inference.GRPCInferenceService/ModelInfer. Throws a RequestError for one that is not
/// implemented.
const GrpcMethod& grpc_method(std::string_view path);

struct GrpcReply {
  std::string bytes;
  /// Never set in a stream, whose messages carry their own errors.
  std::optional<RequestError> refusal = std::nullopt;
  /// It should last until the reply is written.
  Gate::Pass pass = {};
};

/// The message may still be compressed. It never waits, and calls `respond` once, on any thread.
void answer_grpc(Service& service, const GrpcMethod& method, std::string message, std::stop_token stop,
                 std::function<void(GrpcReply)> respond);

}  // namespace whimbrel::server
