#pragma once

// Asio and Beast are slow to compile, so this is all inline, and http_server.cpp alone includes it.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "server/http/routes.h"
#include "server/runtime/text.h"

namespace whimbrel::server {

namespace asio = boost::asio;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;

/// One client, a request at a time. Only its event loop's thread may call it.
///
/// A read is pending even while a request runs, which is how a dropped connection is noticed.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  /// A `surplus` connection is over the limit. It gets one reply, which is a refusal unless it checks the health.
  Connection(Service& service, Socket socket, asio::ssl::context* tls, bool surplus)
      : service_(service), socket_(std::move(socket)), surplus_(surplus) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  void start() {
    ErrorCode ignored;
    socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    enter(Stage::Head);
    if (!tls_) return read();
    tls_->async_handshake(asio::ssl::stream_base::server, Next{shared_from_this(), &Connection::on_handshake});
  }

  bool closed() const { return stage_ == Stage::Closed; }

  void close() {
    if (std::exchange(stage_, Stage::Closed) == Stage::Closed) return;
    ErrorCode ignored;
    socket_.close(ignored);
    parser_.reset();
    pass_ = {};
    --service_.http_connections;
    gone_.request_stop();
  }

  void check_deadline(Clock::TimePoint now) {
    if (stage_ == Stage::Working || closed() || now < deadline_) return;
    if (!parser_) return close();
    refuse_unread({Status::TooSlow, fmt::format("the request has stalled for {} seconds", patience().count())});
  }

 private:
  using ErrorCode = boost::system::error_code;
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;

  // Lingering follows a last reply. Closing at once would reset a client that still sends, before it reads the reply.
  enum class Stage { Head, Body, Working, Replying, Lingering, Closed };

  // What follows an operation on the socket.
  struct Next {
    std::shared_ptr<Connection> connection;
    void (Connection::*step)(ErrorCode, size_t);

    void operator()(ErrorCode error, size_t size = 0) const { (*connection.*step)(error, size); }
  };

  // A body or a reply must move this far within the idle time, so that a trickle cannot hold memory for ever.
  static constexpr size_t kProgress = 64 << 10;
  static constexpr size_t kMostUnparsed = 128 << 10;
  static constexpr uint64_t kMostDiscarded = uint64_t{4} << 30;

  std::chrono::duration<double> patience() const {
    const bool is_brief = surplus_ || stage_ == Stage::Lingering;
    return std::chrono::duration<double>(std::min(service_.options.idle_seconds, is_brief ? 2 : HUGE_VAL));
  }

  void enter(Stage stage) {
    stage_ = stage;
    moved_ = 0;
    deadline_ = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(patience());
  }

  void note_progress(size_t bytes) {
    if ((moved_ += bytes) >= kProgress) enter(stage_);
  }

  void on_handshake(ErrorCode error, size_t /*size*/) { error ? close() : read(); }

  void read() {
    if (reading_ || closed() || unparsed_.size() >= kMostUnparsed) return;
    reading_ = true;
    Next next{shared_from_this(), &Connection::on_read};
    tls_ ? tls_->async_read_some(asio::buffer(block_), std::move(next))
         : socket_.async_read_some(asio::buffer(block_), std::move(next));
  }

  void on_read(ErrorCode error, size_t size) {
    reading_ = false;
    if (error) {
      // It may have closed only its own half, and the next read ends the same way.
      if (stage_ != Stage::Replying) close();
      return;
    }
    if (stage_ == Stage::Body || stage_ == Stage::Lingering) note_progress(size);
    if (discarding_) {
      if ((discarded_ += size) > kMostDiscarded) return close();
    } else {
      unparsed_.append(block_.data(), size);
      parse();
    }
    read();
  }

  void parse() {
    try {
      std::string_view rest = unparsed_;
      for (bool more = true; more && !rest.empty() && (stage_ == Stage::Head || stage_ == Stage::Body);)
        more = parse_some(rest);
      unparsed_.erase(0, unparsed_.size() - rest.size());
    } catch (...) {
      refuse_unread(RequestError::from(std::current_exception()));
    }
  }

  // False if it needs more bytes.
  bool parse_some(std::string_view& rest) {
    namespace http = boost::beast::http;
    const ServeOptions& options = service_.options;
    if (!parser_) {
      // Some clients end a body with a spare line break.
      rest.remove_prefix(std::min(rest.find_first_not_of("\r\n"), rest.size()));
      if (rest.empty()) return false;
      parser_.emplace();
      parser_->header_limit(static_cast<uint32_t>(options.max_header_bytes));
      parser_->body_limit(options.max_body_bytes);
      is_head_ = false;
    }
    ErrorCode error;
    rest.remove_prefix(parser_->put(asio::buffer(rest.data(), rest.size()), error));
    // The limit is also that of a chunk's header, and of trailers.
    if (error == http::error::header_limit ||
        (error == http::error::need_more && rest.size() > options.max_header_bytes))
      refuse(Status::HeadersTooLarge, "the headers are over the limit of {} bytes", options.max_header_bytes);
    if (error == http::error::body_limit)
      refuse(Status::TooLarge, "the body is over the limit of {} bytes", options.max_body_bytes);
    if (error == http::error::need_more) return false;
    if (error) reject("the request is not HTTP/1.1: {}", error.message());
    if (stage_ == Stage::Head && parser_->is_header_done()) on_head(!rest.empty());
    if (stage_ == Stage::Body) pass_.hold(parser_->get().body().size());
    if (parser_->is_done()) dispatch();
    return true;
  }

  std::string header(const char* name) const {
    const auto value = parser_->get()[name];
    return {value.data(), value.size()};
  }

  void on_head(bool body_has_begun) {
    const Parser::value_type& head = parser_->get();
    is_head_ = head.method() == boost::beast::http::verb::head;
    keep_alive_ = parser_->keep_alive() && !surplus_;
    request_ = {.method = is_head_ ? "GET" : std::string(head.method_string().data(), head.method_string().size()),
                .target = {head.target().data(), head.target().size()},
                .content_encoding = header("Content-Encoding"),
                .accept_encoding = header("Accept-Encoding"),
                .json_size = header("Inference-Header-Content-Length")};
    pass_ = Gate::Pass(service_.gate);
    if (!is_health_check(request_) || !parser_->is_done()) {
      service_.gate.check_authorization(header("Authorization"));
      if (surplus_)
        throw RequestError::overload(
            fmt::format("the server has its limit of {} connections", service_.options.max_connections));
    }
    if (request_.method != "GET") service_.gate.check_open();
    // Its body would otherwise be read as the next request.
    if (!parser_->chunked() && !header("Transfer-Encoding").empty()) reject("the Transfer-Encoding must be chunked");
    pass_.check_room(parser_->content_length().value_or(0));
    enter(Stage::Body);
    if (!parser_->is_done() && !body_has_begun && equal_ignoring_case(header("Expect"), "100-continue")) {
      unwritten_ = {asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), asio::const_buffer()};
      is_interim_ = true;
      write();
    }
  }

  void dispatch() {
    request_.body = std::move(parser_->get().body());
    parser_.reset();
    stage_ = Stage::Working;
    // The connection moves into the posted handler, so that it ends on its own thread.
    auto respond = [self = shared_from_this()](HttpReply reply, Gate::Pass pass) mutable {
      ++self->service_.http_replies[static_cast<size_t>(reply.status)];
      const auto loop = self->socket_.get_executor();
      asio::post(loop, [self = std::move(self), reply = std::move(reply), pass = std::move(pass)]() mutable {
        self->send(std::move(reply), std::move(pass));
      });
    };
    answer_http(service_, std::move(request_), std::move(pass_), gone_.get_token(), std::move(respond));
  }

  // Where the next request would start is not known, so this is the last.
  void refuse_unread(const RequestError& refusal) {
    const auto target = parser_ ? parser_->get().target() : "";
    HttpReply reply = HttpReply::from(refusal, {target.data(), target.size()});
    ++service_.http_replies[static_cast<size_t>(reply.status)];
    parser_.reset();
    keep_alive_ = false;
    send(std::move(reply), {});
  }

  void send(HttpReply reply, Gate::Pass pass) {
    if (closed()) return;
    pass_ = std::move(pass);
    keep_alive_ = keep_alive_ && !service_.terminating;
    discarding_ = !keep_alive_;
    if (discarding_) unparsed_.clear();
    head_ = reply.head(keep_alive_);
    if (!is_head_) body_ = std::move(reply.body.bytes);
    enter(Stage::Replying);
    if (!is_interim_) write_reply();
  }

  void write_reply() {
    unwritten_ = {asio::buffer(head_), asio::buffer(body_)};
    write();
  }

  void write() {
    Next next{shared_from_this(), &Connection::on_write};
    tls_ ? tls_->async_write_some(unwritten_, std::move(next)) : socket_.async_write_some(unwritten_, std::move(next));
  }

  void on_write(ErrorCode error, size_t size) {
    if (error || closed()) return close();
    if (!is_interim_) note_progress(size);
    unwritten_[1] += size - std::min(size, unwritten_[0].size());
    unwritten_[0] += size;
    if (asio::buffer_size(unwritten_) > 0) return write();
    if (std::exchange(is_interim_, false)) {
      if (stage_ == Stage::Replying) write_reply();
      return;
    }
    std::string().swap(body_);
    pass_ = {};
    enter(keep_alive_ ? Stage::Head : Stage::Lingering);
    if (!keep_alive_) socket_.shutdown(Socket::shutdown_send, error);
    parse();
    read();
  }

  Service& service_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  const bool surplus_;
  std::stop_source gone_;

  Stage stage_ = Stage::Head;
  Clock::TimePoint deadline_;
  size_t moved_ = 0;

  bool reading_ = false;
  bool discarding_ = false;
  uint64_t discarded_ = 0;
  std::array<char, 32 << 10> block_;
  std::string unparsed_;
  // Set from a request's first byte to its last.
  std::optional<Parser> parser_;
  HttpRequest request_;
  Gate::Pass pass_;
  bool is_head_ = false;
  bool keep_alive_ = false;

  // Whether "100 Continue" is being written.
  bool is_interim_ = false;
  std::string head_;
  std::string body_;
  std::array<asio::const_buffer, 2> unwritten_;
};

}  // namespace whimbrel::server
