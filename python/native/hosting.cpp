#include "hosting.h"

#include <algorithm>
#include <cmath>

#include "errors.h"
#include "gil.h"
#include "options.h"
#include "values.h"
#include "whimbrel/error.h"
#include "whimbrel/instance_pool.h"
#include "whimbrel/tensor_batcher.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

using detail::Outcome;
using detail::Payload;

nb::object object_of(const void* payload) { return nb::borrow(static_cast<PyObject*>(const_cast<void*>(payload))); }
nb::object outputs_of(const void* payload) {
  return list_of(*static_cast<const std::vector<Value>*>(payload), value_to_python);
}
using ToPython = nb::object (*)(const void*);

/// From any of the engine's threads.
template <class Body>
auto in_python(const Body& body) {
  const WithGil gil;
  try {
    return body();
  } catch (const nb::python_error& error) {
    throw RaisedInPython(error);
  }
}

std::chrono::nanoseconds duration_option(nb::handle options, const char* name) {
  constexpr double kLongest = 1e9;
  const auto seconds = field<double>(options, name, "a number of seconds");
  if (!(seconds >= 0)) {
    throw Error(ErrorCode::InvalidArgument,
                std::string(name) + " is " + nb::repr(options.attr(name)).c_str() + ", but must be 0 or more seconds");
  }
  return std::chrono::nanoseconds(std::llround(std::min(seconds, kLongest) * 1e9));
}

/// What the batcher and the pool have in common. The GIL is never held while a core is called, as its threads need it.
template <class Core>
class Host {
 public:
  template <class... Arguments>
  explicit Host(ToPython result, Arguments... arguments) : result_(result) {
    const WithoutGil released;
    core_ = std::make_unique<Core>(std::move(arguments)...);
  }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host() {
    // At interpreter shutdown its threads may be blocked on the GIL for ever, so it is leaked and not joined.
    if (is_shutting_down()) static_cast<void>(core_.release());
    const WithoutGil released;
    core_.reset();
  }

  Core& core() { return *core_; }

  /// With `done` it returns at once, and calls done(result, exception) later.
  template <class Request>
  nb::object enter(Request request, nb::handle run_options, int when_full, nb::handle done) {
    const RunOptions given = run_options_from_python(run_options);
    SignalWatch signals;
    const RequestOptions options{given.stop_token, given.deadline, signals.check()};
    detail::Completion completion = done.is_none() ? nullptr : completion_for(share(done));
    Outcome outcome;
    {
      const WithoutGil released;
      if (completion) {
        core_->submit(std::move(request), options, static_cast<WhenFull>(when_full), std::move(completion));
      } else {
        outcome = core_->run(std::move(request), options, static_cast<WhenFull>(when_full));
      }
    }
    signals.rethrow();
    if (outcome.error) std::rethrow_exception(outcome.error);
    return outcome.value ? result_(outcome.value.get()) : nb::none();
  }

  void close() {
    if (is_shutting_down()) return;
    const WithoutGil released;
    core_->close();
  }

 private:
  detail::Completion completion_for(const std::shared_ptr<PyObject>& done) const {
    return [done, result = result_](const Outcome& outcome) {
      const WithGil gil;
      const nb::handle call(done.get());
      try {
        outcome.error ? call_python(call, nb::none(), exception_to_python(outcome.error))
                      : call_python(call, result(outcome.value.get()), nb::none());
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(call);
      }
    };
  }

  ToPython result_;
  std::unique_ptr<Core> core_;
};

using BatcherHost = Host<detail::Batcher>;

struct TensorHost final : BatcherHost {
  TensorHost(const detail::TensorBatching& tensors, const BatcherOptions& options)
      : BatcherHost(outputs_of, detail::Batcher::Function(tensors), options), batching(tensors) {}

  detail::TensorBatching batching;
};

using PoolHost = Host<detail::Pool>;

BatcherOptions batcher_options(nb::handle options) {
  BatcherOptions result{.max_rows = field<int64_t>(options, "max_rows", "an integer"),
                        .max_wait = duration_option(options, "max_wait"),
                        .queue_capacity = field<int64_t>(options, "queue_capacity", "an integer")};
  if (!options.attr("max_tokens").is_none()) result.max_tokens = field<int64_t>(options, "max_tokens", "an integer");
  if (!options.attr("max_padding").is_none()) result.max_padding = field<double>(options, "max_padding", "a number");
  return result;
}

BatcherHost* object_batcher(nb::handle function, nb::handle options) {
  const auto run = [call = share(function)](const std::vector<Payload>& items, const std::stop_token& stop) {
    return in_python([&] {
      std::vector<Outcome> outcomes;
      const nb::list objects = list_of(items, [](const Payload& item) { return object_of(item.get()); });
      for (const nb::handle result : call_python(call.get(), objects, Stop{stop})) outcomes.push_back({share(result)});
      return outcomes;
    });
  };
  return new BatcherHost(object_of, detail::Batcher::Function(run), batcher_options(options));
}

TensorHost* tensor_batcher(const Session& session, nb::handle options, const nb::dict& pad_values, nb::handle execute) {
  TensorBatcherOptions settings{.batching = batcher_options(options),
                                .at_least = static_cast<BatchMode>(field<int>(options, "at_least", "a mode"))};
  for (const auto& [name, value] : pad_values) settings.pad_values[text_from_python(name)] = nb::cast<double>(value);
  if (!execute.is_none()) {
    settings.execute = [call = share(execute)](const Inputs& inputs, const RunOptions& run) {
      return in_python([&] {
        nb::dict feeds;
        for (const auto& [name, value] : inputs) feeds[text_to_python(name)] = value_to_python(value);
        const nb::list lengths = list_of(run.row_lengths, [](int64_t length) { return nb::int_(length); });
        const nb::object outputs = call_python(call.get(), feeds, Stop{run.stop_token}, lengths);
        if (nb::isinstance<nb::str>(outputs)) throw Error(ErrorCode::InvalidArgument, text_from_python(outputs));
        return value_from_python(outputs).take_items();
      });
    };
  }
  return new TensorHost({session, settings}, settings.batching);
}

PoolHost* open_pool(nb::handle factory, nb::handle destroy, nb::handle executor, nb::handle classifier,
                    nb::handle options) {
  const auto build = [make = share(factory), dispose = share(destroy)](const InstanceContext& context,
                                                                       const std::stop_token& stop) {
    const auto instance = in_python(
        [&] { return share(call_python(make.get(), context.index, context.generation, context.threads, Stop{stop})); });
    return Payload(instance.get(), [instance, dispose](PyObject* object) {
      const WithGil gil;
      const nb::error_scope pending_exception;
      try {
        call_python(dispose.get(), nb::handle(object));
      } catch (nb::python_error& error) {
        error.discard_as_unraisable(object);
      }
    });
  };
  const auto execute = [call = share(executor)](void* instance, const Payload& request, const std::stop_token& stop) {
    return in_python(
        [&] { return share(call_python(call.get(), object_of(instance), object_of(request.get()), Stop{stop})); });
  };
  const auto classify = [call = share(classifier)](const std::exception_ptr& failure) {
    return in_python(
        [&] { return static_cast<FailureKind>(nb::cast<int>(call_python(call.get(), exception_to_python(failure)))); });
  };
  const PoolOptions settings{
      .instances = field<int>(options, "instances", "a 32-bit integer"),
      .threads_per_instance = field<int>(options, "threads_per_instance", "a 32-bit integer"),
      .max_auto_threads = field<int>(options, "max_auto_threads", "a 32-bit integer"),
      .concurrency_per_instance = field<int>(options, "concurrency_per_instance", "a 32-bit integer"),
      .queue_capacity = field<int64_t>(options, "queue_capacity", "an integer"),
      .first_backoff = duration_option(options, "first_backoff"),
      .max_backoff = duration_option(options, "max_backoff"),
      .classifier = classify};
  return new PoolHost(object_of, detail::Pool::Factory(build), detail::Pool::Executor(execute), settings);
}

}  // namespace

void bind_hosting(nb::module_& module) {
  const auto any = [] { return nb::arg().none(); };
  nb::class_<BatcherHost>(module, "Batcher")
      .def_static("of_objects", object_batcher)
      .def(
          "enter",
          [](BatcherHost& self, nb::handle item, int64_t length, nb::handle group, nb::handle options, int when_full,
             nb::handle done) {
            return self.enter(detail::BatchItem{share(item), length, text_from_python(group)}, options, when_full,
                              done);
          },
          any(), nb::arg(), nb::arg(), any(), nb::arg(), any())
      .def("queued", [](BatcherHost& self) { return self.core().queued(); })
      .def("close", &BatcherHost::close);

  nb::class_<TensorHost>(module, "TensorBatcher")
      .def_static("open", tensor_batcher, nb::arg(), nb::arg(), nb::arg(), any())
      .def(
          "enter",
          [](TensorHost& self, const nb::list& feeds, nb::handle options, int when_full, nb::handle done) {
            // The tensors own their arrays, so cancelling needs no copy.
            return self.enter(self.batching.item(inputs_from_python(feeds), {}), options, when_full, done);
          },
          nb::arg(), any(), nb::arg(), any())
      .def("diagnostics", [](TensorHost& self) { return text_to_python(to_json(self.batching.diagnostics())); })
      .def("close", [](TensorHost& self) { self.close(); });

  nb::class_<PoolHost>(module, "Pool")
      .def_static("open", open_pool)
      .def(
          "enter",
          [](PoolHost& self, nb::handle request, nb::handle options, int when_full, nb::handle done) {
            return self.enter(Payload(share(request)), options, when_full, done);
          },
          any(), any(), nb::arg(), any())
      .def("diagnostics", [](PoolHost& self) { return text_to_python(to_json(self.core().diagnostics())); })
      .def("close", &PoolHost::close);
}

}  // namespace whimbrel::python
