#pragma once

#include <memory>
#include <string>

#include "server/service.h"

namespace whimbrel::server {

/// Listens from its construction on, on threads of its own.
class HttpServer {
 public:
  HttpServer(Service& service, const TlsIdentity& tls);
  /// No request may be left inside the gate.
  ~HttpServer();

  /// In numbers.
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
