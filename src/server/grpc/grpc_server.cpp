#include "server/grpc/grpc_server.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "server/grpc/listener.h"
#include "server/grpc/methods.h"
#include "server/runtime/log.h"

namespace whimbrel::server {
namespace {

// A stream is not read further while so many of its requests are unanswered.
constexpr size_t kStreamWindow = 256;
constexpr std::chrono::milliseconds kSweepInterval{50};
constexpr int kCallsOfAConnection = 1024;
// gRPC needs some memory of its own, whatever the requests hold.
constexpr int64_t kLeastQuota = 64 << 20;

grpc::StatusCode code_of(Status status) {
  switch (status) {
    case Status::Invalid:
      return grpc::INVALID_ARGUMENT;
    case Status::Unauthenticated:
      return grpc::UNAUTHENTICATED;
    case Status::Forbidden:
      return grpc::PERMISSION_DENIED;
    case Status::NotFound:
      return grpc::NOT_FOUND;
    case Status::WrongMethod:
      return grpc::UNIMPLEMENTED;
    case Status::TooLarge:
      return grpc::RESOURCE_EXHAUSTED;
    case Status::Cancelled:
      return grpc::CANCELLED;
    case Status::Unavailable:
      return grpc::UNAVAILABLE;
    case Status::DeadlineExceeded:
      return grpc::DEADLINE_EXCEEDED;
    default:
      return grpc::INTERNAL;
  }
}

std::string bytes_in(grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  std::string bytes;
  bytes.reserve(buffer.Length());
  static_cast<void>(buffer.Dump(&slices));
  for (const grpc::Slice& slice : slices) bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  buffer.Clear();
  return bytes;
}

grpc::ByteBuffer buffer_of(std::string bytes) {
  auto* owner = new std::string(std::move(bytes));
  const grpc::Slice slice(
      owner->data(), owner->size(), [](void* text) { delete static_cast<std::string*>(text); }, owner);
  return {&slice, 1};
}

// A call of any method. One that does not stream is a stream of one message. Replies keep their requests' order.
class Call final : public grpc::ServerGenericBidiReactor, public std::enable_shared_from_this<Call> {
 public:
  Call(Service& service, grpc::GenericCallbackServerContext& context) : service_(service), context_(context) {}

  void start() {
    self_ = shared_from_this();
    const std::lock_guard lock(mutex_);
    try {
      method_ = &grpc_method(context_.method());
      const auto header = context_.client_metadata().find("authorization");
      const grpc::string_ref value = header == context_.client_metadata().end() ? "" : header->second;
      if (!method_->checks_health) service_.gate.check_authorization({value.data(), value.size()});
      advance();
    } catch (const RequestError& refusal) {
      ++service_.grpc_replies[static_cast<size_t>(refusal.status())];
      end(refusal);
    }
  }

  // Cancels it if the client has kept it waiting for the idle time. A stream may be silent between its requests.
  void check_deadline(Clock::TimePoint now) {
    const std::lock_guard lock(mutex_);
    const bool waits = self_ && (writing_ || (reading_ && !method_->streams));
    if (waits && now - waiting_since_ > std::chrono::duration<double>(service_.options.idle_seconds))
      context_.TryCancel();
  }

 private:
  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    reading_ = false;
    all_read_ = !ok || !method_->streams;
    if (!ok && !method_->streams) return end({Status::Invalid, "the call has no message"});
    if (!ok) return advance();
    std::string message = bytes_in(in_);
    // Only the ends of the deque change, so the place stays where it is.
    std::optional<GrpcReply>* place = &replies_.emplace_back();
    lock.unlock();
    answer_grpc(service_, *method_, std::move(message), gone_.get_token(),
                [self = shared_from_this(), place](GrpcReply reply) {
                  const std::lock_guard answered(self->mutex_);
                  *place = std::move(reply);
                  self->advance();
                });
    lock.lock();
    advance();
  }

  void OnWriteDone(bool ok) override {
    const std::lock_guard lock(mutex_);
    writing_ = false;
    broken_ = broken_ || !ok;
    replies_.pop_front();
    advance();
  }

  void OnCancel() override { gone_.request_stop(); }

  void OnDone() override {
    std::shared_ptr<Call> last;
    const std::lock_guard lock(mutex_);
    last.swap(self_);
  }

  // Starts whatever can start. It is called under the lock, after every change.
  void advance() {
    if (ended_) return;
    while (broken_ && !replies_.empty() && replies_.front()) replies_.pop_front();
    if (!writing_ && !replies_.empty() && replies_.front()) {
      GrpcReply& reply = *replies_.front();
      if (reply.refusal) return end(*reply.refusal);
      out_ = buffer_of(std::move(reply.bytes));
      writing_ = true;
      waiting_since_ = std::chrono::steady_clock::now();
      ended_ = !method_->streams;
      if (ended_) return StartWriteAndFinish(&out_, {}, grpc::Status::OK);
      StartWrite(&out_);
    }
    if (all_read_ && replies_.empty()) {
      ended_ = true;
      Finish(broken_ ? grpc::Status::CANCELLED : grpc::Status::OK);
    } else if (!all_read_ && !reading_ && replies_.size() < kStreamWindow) {
      reading_ = true;
      StartRead(&in_);
    }
  }

  void end(const RequestError& refusal) {
    ended_ = true;
    if (refusal.status() == Status::Unavailable) context_.AddTrailingMetadata("retry-after", "1");
    Finish({code_of(refusal.status()), refusal.what()});
  }

  Service& service_;
  grpc::GenericCallbackServerContext& context_;
  const GrpcMethod* method_ = nullptr;
  // Keeps the call alive until gRPC calls OnDone.
  std::shared_ptr<Call> self_;
  std::stop_source gone_;

  std::mutex mutex_;
  grpc::ByteBuffer in_;
  grpc::ByteBuffer out_;
  std::deque<std::optional<GrpcReply>> replies_;
  Clock::TimePoint waiting_since_ = std::chrono::steady_clock::now();
  bool reading_ = false;
  bool all_read_ = false;
  bool writing_ = false;
  bool broken_ = false;
  bool ended_ = false;
};

std::shared_ptr<grpc::ServerCredentials> credentials(const TlsIdentity& tls) {
  if (tls.chain.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({tls.key, tls.chain});
  return grpc::SslServerCredentials(options);
}

}  // namespace

class GrpcServer::State final : public grpc::CallbackGenericService {
 public:
  State(Service& service, const std::string& host, const TlsIdentity& tls)
      : service_(service), listener_(host, service.options.grpc_port, service.options.max_connections) {
    gpr_set_log_function([](gpr_log_func_args* entry) { log(Level::Warning, "grpc", {{"message", entry->message}}); });
    google::protobuf::SetLogHandler(nullptr);
    const ServeOptions& options = service.options;
    const auto idle_ms = static_cast<int>(options.idle_seconds * 1000);
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials(tls));
    builder.RegisterCallbackGenericService(this);
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_body_bytes));
    builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.max_buffered_bytes + kLeastQuota));
    // gRPC would decompress without a limit.
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, static_cast<int>(options.max_header_bytes));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsOfAConnection);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, idle_ms);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, idle_ms);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, idle_ms);
    server_ = builder.BuildAndStart();
    if (!server_) reject("gRPC cannot start");
    thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
  }

  ~State() override {
    thread_ = {};
    // The moment's grace lets the last replies leave.
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  }

  int port() const { return listener_.port(); }

 private:
  void listen(const std::stop_token& stop) {
    for (Clock::TimePoint swept; !stop.stop_requested();) {
      if (const int socket = listener_.accept(kSweepInterval.count()); socket >= 0) {
        grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{listener_.socket(), socket};
        acceptor_->HandleNewConnection(&connection);
      }
      const Clock::TimePoint now = std::chrono::steady_clock::now();
      if (now - swept >= kSweepInterval) sweep(swept = now);
    }
  }

  void sweep(Clock::TimePoint now) {
    std::unique_lock lock(mutex_);
    std::erase_if(calls_, [](const std::weak_ptr<Call>& call) { return call.expired(); });
    const std::vector<std::weak_ptr<Call>> calls = calls_;
    lock.unlock();
    for (const std::weak_ptr<Call>& weak : calls) {
      if (const std::shared_ptr<Call> call = weak.lock()) call->check_deadline(now);
    }
  }

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const auto call = std::make_shared<Call>(service_, *context);
    call->start();
    const std::lock_guard lock(mutex_);
    calls_.push_back(call);
    return call.get();
  }

  Service& service_;
  Listener listener_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Call>> calls_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread thread_;
};

GrpcServer::GrpcServer(Service& service, const std::string& host, const TlsIdentity& tls)
    : state_(std::make_unique<State>(service, host, tls)) {}

GrpcServer::~GrpcServer() = default;

int GrpcServer::port() const { return state_->port(); }

}  // namespace whimbrel::server
