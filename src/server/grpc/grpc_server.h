#pragma once

#include <memory>
#include <string>

#include "server/service/service.h"

namespace whimbrel::server {

/// Listens from its construction on, on threads of its own.
class GrpcServer {
 public:
  GrpcServer(Service& service, const std::string& host, const TlsIdentity& tls);
  /// Cancels the calls that are left, and waits for their end.
  ~GrpcServer();

  int port() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace whimbrel::server
