#include "server/serve.h"

#include <cmath>
#include <csignal>
#include <cstdlib>

#include "server/config/files.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/runtime/log.h"
#include "server/runtime/text.h"
#include "whimbrel/version.h"

#if __has_include(<sys/resource.h>)
#include <sys/resource.h>
#endif

namespace whimbrel::server {
namespace {

using Seconds = std::chrono::duration<double>;

// A signal's handler may do little more than count, so the main thread looks this often.
constexpr std::chrono::milliseconds kTick{25};

std::atomic<int> signals{0};

void prepare_process() {
  for (const int number : {SIGTERM, SIGINT}) std::signal(number, [](int) { ++signals; });
#ifdef SIGPIPE
  std::signal(SIGPIPE, SIG_IGN);
#endif
#ifdef RLIMIT_NOFILE
  // The usual soft limit is below max_connections.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
#endif
}

template <class Done>
void wait_until(Done done, double seconds = HUGE_VAL) {
  const auto start = std::chrono::steady_clock::now();
  while (!done() && Seconds(std::chrono::steady_clock::now() - start).count() < seconds)
    std::this_thread::sleep_for(kTick);
}

void check(const ServeOptions& options) {
  if (options.model.empty() == options.model_repository.empty())
    reject("give either a model's file or folder, or --model-repository");
  const std::filesystem::path model = options.model;
  const auto has = [&](const char* name) { return std::filesystem::exists(model / name); };
  if (std::filesystem::is_directory(model) && !has("tokenizer.json") && !has("config.json")) {
    reject(
        "{} is a folder, but has no tokenizer.json as a text model has; serve a folder of models with "
        "--model-repository",
        options.model);
  }
  if (!options.name.empty() && options.model.empty()) reject("--name is for a single model");
  if (options.tls_cert.empty() != options.tls_key.empty()) reject("--tls-cert and --tls-key go together");
}

// gRPC does not report a thread that it cannot start, and then hangs. So they are all tried first.
void check_threads(const ServeOptions& options) {
  const int64_t cores = std::thread::hardware_concurrency();
  const int64_t loops = options.http_threads > 0 ? options.http_threads : std::clamp<int64_t>(cores / 8, 1, 8);
  // For listening, loading, watching and the clock, and for one model's pool and batcher.
  constexpr int64_t kSingleThreads = 7;
  const int64_t for_grpc = options.no_grpc ? 0 : 8 + std::clamp<int64_t>(cores / 2, 2, 16);
  const int64_t needed = std::clamp<int64_t>(cores / 2, 2, 8) + loops + kSingleThreads + for_grpc;
  std::promise<void> release;
  std::vector<std::jthread> threads;
  try {
    for (const std::shared_future released = release.get_future().share(); std::ssize(threads) < needed;)
      threads.emplace_back([released] { released.wait(); });
  } catch (const std::system_error&) {
    // Too few have started.
  }
  release.set_value();
  if (std::ssize(threads) == needed) return;
  throw Error(ErrorCode::OutOfMemory,
              fmt::format("the server needs {} threads, but the system gives {}; raise the limit on processes{}",
                          needed, threads.size(), options.no_grpc ? "" : ", or pass --no-grpc"));
}

std::string read_token(const ServeOptions& options) {
  const char* variable = std::getenv("WHIMBREL_TOKEN");
  if (options.token_file.empty() && variable == nullptr) return "";
  std::string token(
      without_byte_order_mark(options.token_file.empty() ? variable : read_small_file(options.token_file)));
  token.erase(token.find_last_not_of(" \t\r\n") + 1).erase(0, token.find_first_not_of(" \t\r\n"));
  if (token.empty() || !std::all_of(token.begin(), token.end(), [](char c) { return c > ' ' && c < 0x7f; }))
    reject("{} must hold one word of ASCII", options.token_file.empty() ? "WHIMBREL_TOKEN" : options.token_file);
  return token;
}

// Loads the models, and keeps them in step with their files. `failure` is set if a single model cannot be served.
void watch(Service& service, const std::stop_token& stop, std::promise<std::string>& failure) {
  Repository& repository = service.repository;
  repository.refresh();
  if (!service.options.model.empty() && repository.has_failed() && !stop.stop_requested())
    return failure.set_value(repository.index().at(0).reason);
  log(Level::Info, "started", {{"models", std::ssize(repository.served())}});
  const auto stopped = [&] {
    repository.release_retired();
    return stop.stop_requested();
  };
  while (!stop.stop_requested()) {
    wait_until(stopped, service.options.poll_seconds > 0 ? service.options.poll_seconds : HUGE_VAL);
    if (!stop.stop_requested()) repository.refresh();
  }
}

// A second signal cuts it short.
void drain(Service& service) {
  service.terminating = true;
  log(Level::Info, "draining", {{"requests", service.gate.requests()}});
  wait_until([] { return signals > 1; }, service.options.drain_delay_seconds);
  service.gate.close();
  wait_until([&] { return signals > 1 || service.gate.requests() == 0; }, service.options.drain_seconds);
}

}  // namespace

void serve(const ServeOptions& options) {
  check(options);
  check_threads(options);
  prepare_process();
  const std::string token = read_token(options);
  TlsIdentity tls;
  if (!options.tls_cert.empty()) tls = {read_small_file(options.tls_cert), read_small_file(options.tls_key)};
  Service service(options, token);

  HttpServer http(service, tls);
  std::shared_ptr<GrpcServer> grpc;
  int grpc_port = 0;
#ifdef WHIMBREL_GRPC
  if (!options.no_grpc) grpc = std::make_shared<GrpcServer>(service, http.host(), tls);
  if (grpc) grpc_port = grpc->port();
#else
  if (!options.no_grpc) log(Level::Warning, "no_grpc", {{"message", "this build serves HTTP only"}});
#endif
  log(Level::Info, "listening",
      {{"host", http.host()}, {"http_port", http.port()}, {"grpc_port", grpc_port}, {"version", version()}});
  if (!http.is_loopback() && token.empty())
    log(Level::Warning, "no_token", {{"message", "anybody who reaches this address may use the server"}});

  std::promise<std::string> promise;
  std::future<std::string> failure = promise.get_future();
  const auto has_failed = [&] { return failure.wait_for(Seconds(0)) == std::future_status::ready; };
  std::jthread watcher([&](const std::stop_token& stop) { watch(service, stop, promise); });
  wait_until([&] { return signals > 0 || has_failed(); });

  const bool failed = has_failed();
  watcher.request_stop();
  service.repository.stop_loading();
  if (!failed) drain(service);
  const int64_t cancelled = service.gate.requests();
  http.disconnect();
  grpc.reset();
  wait_until([&] { return service.gate.requests() == 0; });
  watcher.join();
  if (failed) throw Error(ErrorCode::InvalidModel, failure.get());
  log(Level::Info, "stopped", {{"cancelled_requests", cancelled}});
}

}  // namespace whimbrel::server
