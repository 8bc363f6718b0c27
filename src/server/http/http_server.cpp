#include "server/http/http_server.h"

#include <boost/asio/steady_timer.hpp>
#include <deque>

#include "server/http/connection.h"
#include "server/runtime/log.h"

namespace whimbrel::server {
namespace {

using ErrorCode = boost::system::error_code;
using asio::ip::tcp;
using Executor = asio::io_context::executor_type;
using Acceptor = asio::basic_socket_acceptor<tcp, Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

// Connections over the limit that are still taken, to be told so or to check the health.
constexpr int64_t kSurplusConnections = 64;
constexpr std::chrono::milliseconds kSweepInterval{100};

// A thread and its connections. One timer sweeps all their deadlines, so that a request sets none.
class Loop {
 public:
  Loop() {
    sweep();
    thread_ = std::thread([this] { run(); });
  }
  ~Loop() { stop(); }

  asio::io_context& context() { return context_; }

  void adopt(std::shared_ptr<Connection> connection) {
    asio::post(context_, [this, connection = std::move(connection)] {
      connections_.push_back(connection);
      disconnected_ ? connection->close() : connection->start();
    });
  }

  void disconnect() {
    asio::post(context_, [this] {
      disconnected_ = true;
      for (const auto& connection : connections_) connection->close();
    });
  }

  void stop() {
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (const std::exception& error) {
        log(Level::Error, "http_failed", {{"message", error.what()}});
      }
    }
  }

  void sweep() {
    timer_.expires_after(kSweepInterval);
    timer_.async_wait([this](ErrorCode) { sweep(); });
    const Clock::TimePoint now = std::chrono::steady_clock::now();
    for (const auto& connection : connections_) connection->check_deadline(now);
    std::erase_if(connections_, [](const auto& connection) { return connection->closed(); });
  }

  asio::io_context context_{1};
  Timer timer_{context_};
  std::vector<std::shared_ptr<Connection>> connections_;
  bool disconnected_ = false;
  std::thread thread_;
};

std::optional<asio::ssl::context> tls_context(const TlsIdentity& identity, const ServeOptions& options) {
  if (options.tls_cert.empty()) return std::nullopt;
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  // OpenSSL would otherwise ask for a password on the terminal.
  context.set_password_callback([](size_t, auto) { return std::string(); });
  ErrorCode error;
  context.use_certificate_chain(asio::buffer(identity.chain), error);
  if (error) reject("{} holds no PEM certificate: {}", options.tls_cert, error.message());
  context.use_private_key(asio::buffer(identity.key), asio::ssl::context::pem, error);
  if (error || SSL_CTX_check_private_key(context.native_handle()) != 1)
    reject("{} does not hold the unencrypted PEM key of {}", options.tls_key, options.tls_cert);
  return context;
}

}  // namespace

class HttpServer::State {
 public:
  State(Service& service, const TlsIdentity& tls)
      : service_(service), tls_(tls_context(tls, service.options)), loops_(loop_count(service.options)) {
    const ServeOptions& options = service.options;
    try {
      asio::ip::basic_resolver<tcp, Executor> resolver(listener_.context());
      const auto found = resolver.resolve(options.host, std::to_string(options.http_port));
      acceptor_ = Acceptor(listener_.context(), found.begin()->endpoint());
      endpoint = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      reject("HTTP cannot listen on {}, port {}: {}", options.host, options.http_port, error.code().message());
    }
    asio::post(listener_.context(), [this] { accept(); });
  }

  ~State() { listener_.stop(); }

  void disconnect() {
    asio::post(listener_.context(), [this] { acceptor_.close(); });
    for (Loop& loop : loops_) loop.disconnect();
  }

  tcp::endpoint endpoint;

 private:
  static size_t loop_count(const ServeOptions& options) {
    return options.http_threads > 0 ? options.http_threads
                                    : std::clamp(std::thread::hardware_concurrency() / 8, 1U, 8U);
  }

  void accept() {
    if (!acceptor_.is_open()) return;
    Loop& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop.context(), [this, &loop](ErrorCode error, Socket socket) {
      if (error) return pause();
      accept();
      const int64_t room = service_.options.max_connections - service_.http_connections;
      if (room <= -kSurplusConnections) return;
      auto connection = std::make_shared<Connection>(service_, std::move(socket), tls_ ? &*tls_ : nullptr, room <= 0);
      ++service_.http_connections;
      loop.adopt(std::move(connection));
    });
  }

  // The process may be out of descriptors, and trying again at once would spin.
  void pause() {
    pause_.expires_after(kSweepInterval);
    pause_.async_wait([this](ErrorCode) { accept(); });
  }

  Service& service_;
  std::optional<asio::ssl::context> tls_;
  std::deque<Loop> loops_;
  // Everything about accepting, on a loop of its own, which goes before those whose sockets it may hold.
  Loop listener_;
  Acceptor acceptor_{listener_.context()};
  Timer pause_{listener_.context()};
  size_t accepted_ = 0;
};

HttpServer::HttpServer(Service& service, const TlsIdentity& tls) : state_(std::make_unique<State>(service, tls)) {}
HttpServer::~HttpServer() = default;

std::string HttpServer::host() const { return state_->endpoint.address().to_string(); }
int HttpServer::port() const { return state_->endpoint.port(); }
bool HttpServer::is_loopback() const { return state_->endpoint.address().is_loopback(); }
void HttpServer::disconnect() { state_->disconnect(); }

}  // namespace whimbrel::server
