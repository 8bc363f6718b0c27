#include "c_api/boundary.h"
#include "whimbrel/instance_pool.h"

using namespace whimbrel;
using namespace whimbrel::c_api;

namespace {

// A callback's status reaches the caller unchanged, even one of its own making.
template <class Callback>
void call_back(const std::stop_token& token, const Callback& callback) {
  const whimbrel_stop stop{token};
  whimbrel_fail(WHIMBREL_OK, "a callback failed without a message");
  if (const whimbrel_status status = callback(&stop); status != WHIMBREL_OK)
    throw Error(static_cast<ErrorCode>(status), whimbrel_last_error());
}

using Instance = std::shared_ptr<void>;
using BytesPool = InstancePool<std::string_view, std::string, Instance>;

BytesPool::Factory factory_for(const whimbrel_pool_callbacks& calls) {
  return [calls](const InstanceContext& context, const std::stop_token& token) {
    void* made = nullptr;
    call_back(token, [&](const whimbrel_stop* stop) {
      return calls.create(calls.user, context.index, context.generation, context.threads, stop, &made);
    });
    return Instance(made, [calls](void* instance) { calls.destroy(calls.user, instance); });
  };
}

BytesPool::Executor executor_for(const whimbrel_pool_callbacks& calls) {
  return [calls](const Instance& instance, std::string_view request, const std::stop_token& token) {
    whimbrel_buffer response{};
    call_back(token, [&](const whimbrel_stop* stop) {
      return calls.execute(calls.user, instance.get(), request.data(), request.size(), stop, &response);
    });
    const auto release = [&](const whimbrel_buffer* buffer) {
      if (calls.release_response != nullptr) calls.release_response(calls.user, instance.get(), *buffer);
    };
    const std::unique_ptr<whimbrel_buffer, decltype(release)> releasing(&response, release);
    return response.size == 0
               ? std::string()
               : std::string(static_cast<const char*>(required(response.data, "the response's data")), response.size);
  };
}

PoolOptions read_options(const whimbrel_pool_options& given, const whimbrel_pool_callbacks& calls) {
  PoolOptions options{.threads_per_instance = given.threads_per_instance,
                      .concurrency_per_instance = given.concurrency_per_instance};
  if (given.instances != 0) options.instances = given.instances;
  if (given.max_auto_threads != 0) options.max_auto_threads = given.max_auto_threads;
  if (given.queue_capacity != 0) options.queue_capacity = given.queue_capacity;
  if (given.first_backoff_ns != 0) options.first_backoff = std::chrono::nanoseconds(given.first_backoff_ns);
  if (given.max_backoff_ns != 0) options.max_backoff = std::chrono::nanoseconds(given.max_backoff_ns);
  if (calls.classify == nullptr) return options;
  options.classifier = [calls](const std::exception_ptr& failure) {
    const whimbrel_status status = guarded([&] { std::rethrow_exception(failure); });
    const int32_t kind = calls.classify(calls.user, status, whimbrel_last_error());
    return kind >= 0 && kind <= WHIMBREL_FAILURE_FATAL ? static_cast<FailureKind>(kind) : FailureKind::Application;
  };
  return options;
}

}  // namespace

struct whimbrel_pool {
  BytesPool pool;
};

whimbrel_status whimbrel_pool_create(const whimbrel_pool_callbacks* callbacks, const whimbrel_pool_options* options,
                                     whimbrel_pool** pool) {
  return guarded([&] {
    whimbrel_pool*& made = result(pool, "pool");
    const whimbrel_pool_callbacks calls = read_struct(required(callbacks, "callbacks"));
    required(calls.create, "create");
    required(calls.execute, "execute");
    required(calls.destroy, "destroy");
    made = new whimbrel_pool{
        BytesPool(factory_for(calls), executor_for(calls), read_options(read_struct(options), calls))};
  });
}

whimbrel_status whimbrel_pool_run(whimbrel_pool* pool, const void* request, size_t bytes,
                                  const whimbrel_run_options* options, whimbrel_buffer* response) {
  return guarded([&] {
    whimbrel_buffer& answer = result(response, "response");
    BytesPool& instances = required(pool, "pool")->pool;
    const whimbrel_run_options settings = read_struct(options);
    const std::string_view question(static_cast<const char*>(bytes > 0 ? required(request, "request") : request),
                                    bytes);
    answer = copy_to_buffer(settings.refuse_when_full != 0 ? instances.try_run(question, read_cancellation(settings))
                                                           : instances.run(question, read_cancellation(settings)));
  });
}

whimbrel_status whimbrel_pool_diagnostics(const whimbrel_pool* pool, whimbrel_buffer* json) {
  return guarded([&] {
    whimbrel_buffer& text = result(json, "json");
    text = copy_to_buffer(to_json(required(pool, "pool")->pool.diagnostics()));
  });
}

void whimbrel_pool_close(whimbrel_pool* pool) {
  if (pool != nullptr) pool->pool.close();
}

void whimbrel_pool_free(whimbrel_pool* pool) { delete pool; }
