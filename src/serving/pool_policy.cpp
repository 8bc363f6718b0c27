#include "serving/pool_policy.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/platform/process.h"
#include "base/threads/thread_pool.h"
#include "serving/request_queue.h"

namespace whimbrel {

PoolOptions resolve(PoolOptions options) {
  expect_at_least(options.instances, 1, "instances");
  // Each instance has a supervisor thread.
  if (options.instances > kMaxThreads)
    fail(ErrorCode::InvalidArgument, "instances is {}, but must be at most {}", options.instances, kMaxThreads);
  expect_at_least(options.threads_per_instance, 0, "threads_per_instance");
  expect_at_least(options.max_auto_threads, 1, "max_auto_threads");
  expect_at_least(options.concurrency_per_instance, 0, "concurrency_per_instance");
  expect_at_least(options.first_backoff.count(), 1, "first_backoff, in nanoseconds,");
  expect_at_least(options.max_backoff.count(), options.first_backoff.count(), "max_backoff, in nanoseconds,");
  if (options.threads_per_instance == 0) {
    options.threads_per_instance =
        std::clamp(platform::usable_cores() / options.instances, 1, options.max_auto_threads);
  }
  if (options.concurrency_per_instance == 0)
    options.concurrency_per_instance = std::clamp(options.threads_per_instance / 2, 1, 8);
  if (!options.classifier) options.classifier = classify_failure;
  return options;
}

FailureKind classify_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::DeviceError || error.code() == ErrorCode::Internal) return FailureKind::Recoverable;
    return error.code() == ErrorCode::OutOfMemory ? FailureKind::MemoryPressure : FailureKind::Application;
  } catch (const std::bad_alloc&) {
    return FailureKind::MemoryPressure;
  } catch (...) {
    return FailureKind::Application;
  }
}

std::string describe(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return fmt::format("{}: {}", to_string(error.code()), error.what());
  } catch (const std::exception& error) {
    return printable(error.what());
  } catch (...) {
    return "an exception of an unknown type";
  }
}

std::string_view to_string(Health health) {
  constexpr std::array<std::string_view, 6> kNames{"Starting",   "Healthy", "Draining",
                                                   "Recovering", "Faulted", "Disposed"};
  return kNames.at(static_cast<size_t>(health));
}

std::string to_json(const PoolDiagnostics& diagnostics) {
  using json = nlohmann::ordered_json;
  json instances = json::array();
  for (const InstanceDiagnostics& one : diagnostics.instances) {
    instances.push_back({{"index", one.index},
                         {"health", to_string(one.health)},
                         {"threads", one.threads},
                         {"active_requests", one.active_requests},
                         {"max_requests", one.max_requests},
                         {"generation", one.generation},
                         {"recoveries", one.recoveries},
                         {"attempt", one.attempt},
                         {"last_failure", one.last_failure.empty() ? json() : json(printable(one.last_failure))}});
  }
  return json{{"active", diagnostics.active},
              {"queued", diagnostics.queued},
              {"capacity", diagnostics.capacity},
              {"healthy", diagnostics.healthy},
              {"instances", instances}}
      .dump();
}

detail::Pool::Factory detail::session_factory(const std::filesystem::path& model, ConfigureSession configure) {
  // This session only holds the weights that the instances share, and is never run. The pool builds its first instance
  // before any other, so this needs no lock.
  const auto weights = std::make_shared<std::optional<Session>>();
  return [model, configure = std::move(configure), weights](const InstanceContext& context, const std::stop_token&) {
    SessionOptions options{.intra_op_threads = context.threads};
    if (configure) configure(options, context);
    if (!*weights) weights->emplace(model, options);
    return std::make_shared<Session>((*weights)->share(options));
  };
}

}  // namespace whimbrel
