#pragma once

#include <sys/types.h>

#include <map>
#include <string>

namespace whimbrel::server {

/// Accepts gRPC's connections, because gRPC itself would take any number of them. One thread at a time may use it.
class Listener {
 public:
  /// `host` is a numeric IP address.
  Listener(const std::string& host, int64_t port, size_t max_connections);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int socket() const { return socket_; }
  int port() const;

  /// A connection, which the caller owns, or -1 if none has come within the time. One over the limit is closed.
  int accept(int milliseconds);

 private:
  bool has_room();

  const size_t max_connections_;
  int socket_ = -1;
  /// Their owner does not say when it closes one, but the descriptor then stands for another inode, or for none.
  std::map<int, ino_t> connections_;
};

}  // namespace whimbrel::server
