#pragma once

#include <memory>
#include <string>

#include "server/service/service.h"

namespace whimbrel::server {

/// Listens from its construction on, on threads of its own.
class HttpServer {
 public:
  HttpServer(Service& service, const TlsIdentity& tls);
  /// Drain first: no request may still be in progress.
  ~HttpServer();

  /// The numeric IP address that it listens on.
  std::string host() const;
  int port() const;
  bool is_loopback() const;

  /// Stops listening and drops every connection, which cancels its request.
  void disconnect();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace whimbrel::server
