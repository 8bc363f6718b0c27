#include "server/http/routes.h"

#include <boost/beast/http/status.hpp>
#include <charconv>

#include "server/http/path.h"
#include "server/models/text_call.h"
#include "server/protocol/text_reply.h"
#include "server/service/documents.h"
#include "server/service/metrics.h"
#include "server/service/text_models.h"

namespace whimbrel::server {
namespace {

// Below this, compression saves no packet.
constexpr size_t kSmallestCompressed = 1024;

constexpr std::pair<std::string_view, std::string_view> kMissingExtensions[] = {
    {"systemsharedmemory", "system_shared_memory"},
    {"cudasharedmemory", "cuda_shared_memory"},
    {"trace", "trace"},
    {"logging", "logging"},
    {"generate", "generate"},
    {"generate_stream", "generate"}};

// The paths of the APIs for text. Each may also follow /models/NAME, for clients that cannot name a model.
struct TextPath {
  enum Kind { Call, Info, Health, Models };

  std::string_view first;
  std::string_view second;
  Dialect dialect;
  Kind kind;
  TextRoute route = TextRoute::Tokenize;
};
constexpr TextPath kTextPaths[] = {
    {"v1", "embeddings", Dialect::OpenAi, TextPath::Call, TextRoute::OpenAiEmbeddings},
    {"embeddings", "", Dialect::OpenAi, TextPath::Call, TextRoute::OpenAiEmbeddings},
    {"v1", "models", Dialect::OpenAi, TextPath::Models},
    {"embed", "", Dialect::Tei, TextPath::Call, TextRoute::Embed},
    {"rerank", "", Dialect::Tei, TextPath::Call, TextRoute::Rerank},
    {"predict", "", Dialect::Tei, TextPath::Call, TextRoute::Predict},
    {"tokenize", "", Dialect::Tei, TextPath::Call, TextRoute::Tokenize},
    {"info", "", Dialect::Tei, TextPath::Info},
    {"health", "", Dialect::Tei, TextPath::Health},
    {"v1", "rerank", Dialect::Jina, TextPath::Call, TextRoute::JinaRerank},
    {"v2", "rerank", Dialect::Cohere, TextPath::Call, TextRoute::CohereRerank},
};

struct TextTarget {
  // Null if it is none of them.
  const TextPath* path = nullptr;
  // Empty unless the path names one.
  std::string model = {};
};

TextTarget text_target(std::string_view target) try {
  Path start(target);
  const std::string model = start.take("models") ? start.take_name() : "";
  for (const TextPath& known : kTextPaths) {
    Path path = start;
    if (!path.take(known.first) || (!known.second.empty() && !path.take(known.second))) continue;
    if (path.at_end()) return {&known, model};
    if (known.kind == TextPath::Models) return {&known, path.take_rest()};
  }
  return {};
} catch (const RequestError&) {
  return {};  // A name is empty.
}

class HttpExchange final : public TensorExchange, public std::enable_shared_from_this<HttpExchange> {
 public:
  HttpExchange(Service& service, HttpRequest request, Respond respond)
      : service_(service), request_(std::move(request)), respond_(std::move(respond)) {}

  void route() {
    if (const TextTarget target = text_target(request_.target); target.path != nullptr) return route_text(target);
    Path path(request_.target);
    if (path.take_last("metrics"))
      return get([&] { return metrics_text(service_); }, "text/plain; version=0.0.4; charset=utf-8");
    if (!path.take("v2")) not_found(Path(""));
    if (path.take("models")) return route_model(path);
    if (path.take("repository")) return route_repository(path);
    if (path.at_end()) return get(server_metadata);
    if (path.take_last("diagnostics")) return get([&] { return pool_diagnostics(service_.repository.served()); });
    if (!path.take("health")) not_found(path);
    if (path.take_last("live")) return get([] { return R"({"live":true})"; });
    if (!path.take_last("ready")) not_found(path);
    readiness(service_.ready());
  }

  InferRequest decode() override {
    const std::string body = take_body();
    size_t json_size = body.size();
    if (const std::string& header = request_.json_size; !header.empty()) {
      const auto [end, error] = std::from_chars(header.data(), header.data() + header.size(), json_size);
      if (error != std::errc() || *end != '\0' || json_size > body.size())
        reject("Inference-Header-Content-Length is '{}', but the body has {} bytes", header, body.size());
      if (json_size == 0) refuse_extension("raw binary request");
    }
    // The parser's copy, and for each number its place in the parser's tables and in a tensor.
    constexpr size_t kBytesPerNumber = 32;
    pass.hold_at_most(2 * body.size() + kBytesPerNumber * std::count(body.data(), body.data() + json_size, ','));
    return parse_infer_request(std::string_view(body).substr(0, json_size), std::string_view(body).substr(json_size));
  }

  void encode(const InferReply& reply) override {
    reply_.body = write_infer_reply(reply);
    if (reply_.body.json_size) reply_.content_type = "application/octet-stream";
    if (reply_.body.bytes.size() >= kSmallestCompressed) reply_.encoding = preferred_encoding(request_.accept_encoding);
    if (reply_.encoding != Encoding::Identity) reply_.body.bytes = compress(reply_.body.bytes, reply_.encoding);
  }

  void finish(const RequestError* refusal) override {
    if (refusal != nullptr) reply_ = HttpReply::from(*refusal, request_.target);
    reply_.allowed_method = expected_method_;
    pass.hold_regardless(reply_.body.bytes.size());
    std::exchange(respond_, nullptr)(std::move(reply_), std::move(pass));
  }

 private:
  void route_text(const TextTarget& target) {
    const Repository& repository = service_.repository;
    const auto named = [&] { return find_text_model(repository, target.model, TextRoute::Tokenize); };
    switch (target.path->kind) {
      case TextPath::Models:
        return get([&] { return target.model.empty() ? openai_models(repository) : openai_model(*named()); });
      case TextPath::Info:
        return get([&] { return text_model_info(*named()); });
      case TextPath::Health:
        // It needs no token, so it does not tell which models there are.
        if (!service_.ready()) refuse(Status::Unavailable, "the server is not ready");
        return get([] { return R"({"ready":true})"; });
      case TextPath::Call:
        expect("POST");
        if (is_light()) return call_text(target);
        return service_.workers.post(
            [self = shared_from_this(), target] { self->catching_errors([&] { self->call_text(target); }); });
    }
  }

  // The reply is not compressed. Every client offers that, and it would take longer than a small model does.
  void call_text(const TextTarget& target) {
    const std::string body = take_body(kMaxTextBodyBytes);
    // The parser's copies, and for each item its place in the parser's tables.
    constexpr size_t kBytesPerItem = 32;
    pass.hold_at_most(4 * body.size() + kBytesPerItem * std::count(body.begin(), body.end(), ','));
    TextRequest request = parse_text_request(target.path->route, body);
    auto model =
        find_text_model(service_.repository, target.model.empty() ? request.model : target.model, request.route);
    answer_text(std::move(model), std::move(request), shared_from_this(), service_.workers,
                [this](std::string reply) { reply_.body.bytes = std::move(reply); });
  }

  // Whether it can be decoded on the event loop.
  bool is_light() const {
    return request_.body.size() < Workers::kLeastOffloadedBytes && request_.content_encoding.empty();
  }

  void route_model(Path path) {
    const Repository& repository = service_.repository;
    if (path.take_last("stats")) return get([&] { return model_statistics(repository.served()); });
    const std::string name = path.take_name();
    const std::string version = path.take("versions") ? path.take_name() : "";
    if (path.take_last("infer")) return infer(name, version);
    if (path.at_end()) return get([&] { return model_metadata(repository, name, version); });
    if (path.take_last("ready")) return readiness(service_.ready(name, version));
    if (path.take_last("config")) return get([&] { return model_configuration(*repository.find(name, version)); });
    if (path.take_last("stats")) return get([&] { return model_statistics(repository.served(name, version)); });
    not_found(path);
  }

  void route_repository(Path path) {
    if (path.take_last("index")) {
      return post(service_.workers,
                  [this] { return repository_index(service_.repository, parse_index_request(take_body())); });
    }
    if (!path.take("models")) not_found(path);
    const std::string name = path.take_name();
    const bool loads = path.take_last("load");
    if (!loads && !path.take_last("unload")) not_found(path);
    post(service_.control, [this, name, loads] {
      parse_load_request(take_body());
      loads ? service_.repository.load(name) : service_.repository.unload(name);
      return "{}";
    });
  }

  void infer(const std::string& name, const std::string& version) {
    expect("POST");
    const std::shared_ptr<ServedModel> model = service_.repository.find(name, version);
    if (is_light()) return model->infer(shared_from_this());
    service_.workers.post([model, self = shared_from_this()] { self->catching_errors([&] { model->infer(self); }); });
  }

  void readiness(bool ready) {
    reply_.status = ready ? Status::Ok : Status::Unavailable;
    get([&] { return fmt::format(R"({{"ready":{}}})", ready); });
  }

  template <class Write>
  void get(Write write, std::string_view content_type = "application/json") {
    expect("GET");
    reply_.body.bytes = write();
    reply_.content_type = content_type;
    finish(nullptr);
  }

  void post(Workers& workers, std::function<std::string()> write) {
    expect("POST");
    workers.post([self = shared_from_this(), write = std::move(write)] {
      self->catching_errors([&] {
        self->reply_.body.bytes = write();
        self->finish(nullptr);
      });
    });
  }

  std::string take_body(int64_t limit = INT64_MAX) {
    std::string body = std::move(request_.body);
    if (std::ssize(body) > limit) refuse(Status::TooLarge, "the body is over this route's limit of {} bytes", limit);
    if (encoding_named(request_.content_encoding) == Encoding::Identity) return body;
    return decompress(body, std::min(limit, service_.options.max_body_bytes),
                      [&](size_t size) { pass.hold(std::max(size, body.size())); });
  }

  void expect(std::string_view method) {
    expected_method_ = method;
    if (request_.method != method)
      refuse(Status::WrongMethod, "{} takes {}, not {}", request_.target, method, request_.method);
  }

  [[noreturn]] void not_found(Path rest) const {
    for (const auto& [part, extension] : kMissingExtensions) {
      if (rest.take(part)) refuse_extension(extension);
    }
    refuse(Status::NotFound, "there is nothing at {}", request_.target);
  }

  Service& service_;
  HttpRequest request_;
  HttpReply reply_;
  std::string_view expected_method_;
  Respond respond_;
};

}  // namespace

HttpReply HttpReply::from(const RequestError& refusal, std::string_view target) {
  const TextPath* const text = text_target(target).path;
  WrittenError error = write_error(refusal, text != nullptr ? text->dialect : Dialect::KServe);
  return {error.status, {std::move(error.body)}};
}

std::string HttpReply::head(bool keep_alive) const {
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n", static_cast<int>(status),
      std::string_view(boost::beast::http::obsolete_reason(static_cast<boost::beast::http::status>(status))),
      content_type, body.bytes.size(), keep_alive ? "keep-alive" : "close");
  if (body.json_size) head += fmt::format("Inference-Header-Content-Length: {}\r\n", *body.json_size);
  if (encoding != Encoding::Identity)
    head += encoding == Encoding::Gzip ? "Content-Encoding: gzip\r\n" : "Content-Encoding: deflate\r\n";
  if (status == Status::Unavailable || status == Status::TooManyRequests) head += "Retry-After: 1\r\n";
  if (status == Status::WrongMethod) head += fmt::format("Allow: {}\r\n", allowed_method);
  if (status == Status::Unauthenticated) head += "WWW-Authenticate: Bearer\r\n";
  head += "\r\n";
  return head;
}

bool is_health_check(const HttpRequest& request) {
  Path path(request.target);
  const TextPath* const text = text_target(request.target).path;
  return request.method == "GET" &&
         (text != nullptr ? text->kind == TextPath::Health : path.take("v2") && path.take("health"));
}

void answer_http(Service& service, HttpRequest request, Gate::Pass pass, std::stop_token stop, Respond respond) {
  const auto exchange = std::make_shared<HttpExchange>(service, std::move(request), std::move(respond));
  exchange->pass = std::move(pass);
  exchange->stop_token = std::move(stop);
  exchange->catching_errors([&] { exchange->route(); });
}

}  // namespace whimbrel::server
