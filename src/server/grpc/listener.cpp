#include "server/grpc/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "server/runtime/refusal.h"

namespace whimbrel::server {
namespace {

void turn_on(int socket, int level, int option) {
  const int on = 1;
  setsockopt(socket, level, option, &on, sizeof on);
}

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Listener::Listener(const std::string& host, int64_t port, size_t max_connections) : max_connections_(max_connections) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
    reject("gRPC cannot listen on {}: {}", host, gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  socket_ = ::socket(address->ai_family, SOCK_STREAM, 0);
  turn_on(socket_, SOL_SOCKET, SO_REUSEADDR);
  if (socket_ < 0 || bind(socket_, address->ai_addr, address->ai_addrlen) != 0 || listen(socket_, SOMAXCONN) != 0) {
    const int error = errno;
    close(socket_);
    reject("gRPC cannot listen on {}, port {}: {}", host, port, std::strerror(error));
  }
  fcntl(socket_, F_SETFL, O_NONBLOCK);
}

Listener::~Listener() { close(socket_); }

int Listener::port() const {
  // The port is at the same place for IPv4.
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  getsockname(socket_, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

int Listener::accept(int milliseconds) {
  pollfd waiting{socket_, POLLIN};
  if (poll(&waiting, 1, milliseconds) <= 0) return -1;
  const int connection = ::accept(socket_, nullptr, nullptr);
  if (connection < 0) {
    // The process may be out of descriptors, and trying again at once would spin.
    poll(nullptr, 0, milliseconds);
    return -1;
  }
  if (!has_room()) {
    close(connection);
    return -1;
  }
  fcntl(connection, F_SETFL, O_NONBLOCK);
  turn_on(connection, IPPROTO_TCP, TCP_NODELAY);
  connections_[connection] = inode_of(connection);
  return connection;
}

bool Listener::has_room() {
  if (connections_.size() >= max_connections_)
    std::erase_if(connections_, [](const auto& connection) { return inode_of(connection.first) != connection.second; });
  return connections_.size() < max_connections_;
}

}  // namespace whimbrel::server
