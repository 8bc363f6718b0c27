#include <nanobind/nanobind.h>

#include "binding.h"
#include "descriptions.h"
#include "errors.h"
#include "gil.h"
#include "hosting.h"
#include "io.h"
#include "kernels.h"
#include "options.h"
#include "text.h"
#include "values.h"
#include "whimbrel/onnxruntime.h"
#include "whimbrel/whimbrel.hpp"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

Session open_session(const nb::bytes& source, bool is_path, nb::handle python_options, nb::handle provider) {
  SessionOptions options = session_options_from_python(python_options);
  options.provider = text_from_python(provider);
  const std::string_view text(source.c_str(), source.size());
  const std::shared_ptr<const void> owner = share(source);

  SignalWatch signals;
  options.interrupted = signals.check();
  std::optional<Session> session;
  std::exception_ptr failure;
  try {
    const WithoutGil released;
    session = is_path ? Session(text, options) : Session::from_bytes(std::as_bytes(std::span(text)), options, owner);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  signals.rethrow();
  if (!session) std::rethrow_exception(failure);
  return *session;
}

nb::tuple digests(const Session& session) {
  ModelDigests found;
  {
    const WithoutGil released;
    found = session.digests();
  }
  nb::dict external;
  for (const auto& [location, digest] : found.external_sha256)
    external[text_to_python(location)] = text_to_python(digest);
  return nb::make_tuple(text_to_python(found.sha256), external);
}

/// Calls `run(options)` without the GIL. The events reach the caller's list even if the run fails.
template <class Run>
void run_without_gil(nb::handle python_options, Run run) {
  RunOptions options = run_options_from_python(python_options);
  const nb::object events = python_options.is_none() ? nb::none() : nb::object(python_options.attr("events"));
  EventLog log;
  if (!events.is_none()) options.events = &log;

  SignalWatch signals;
  options.interrupted = signals.check();
  std::exception_ptr failure;
  try {
    const WithoutGil released;
    run(options);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  if (!log.empty()) events.attr("extend")(describe(log));
  signals.rethrow();
  if (failure) std::rethrow_exception(failure);
}

nb::list run(const Session& session, const nb::list& feeds, nb::handle python_names, nb::handle python_options) {
  const std::vector<std::string> names = texts_from_python(python_names);
  std::vector<Value> outputs;
  const Inputs inputs = inputs_from_python(feeds);
  run_without_gil(python_options, [&](const RunOptions& options) { outputs = session.run(inputs, names, options); });
  return list_of(outputs, value_to_python);
}

void run_into(const Session& session, const nb::list& feeds, const nb::list& python_buffers,
              nb::handle python_options) {
  OutputBuffers buffers;
  for (const nb::handle buffer : python_buffers)
    buffers.emplace_back(text_from_python(buffer[0]), value_from_python(buffer[1]).tensor());
  const Inputs inputs = inputs_from_python(feeds);
  run_without_gil(python_options, [&](const RunOptions& options) { session.run_into(inputs, buffers, options); });
}

void run_bound(const Session& session, GuardedBinding& guarded, nb::handle python_options) {
  const GuardedBinding::Use use(guarded);
  run_without_gil(python_options, [&](const RunOptions& options) { session.run_bound(*use, options); });
}

Session share_session(const Session& session, nb::handle python_options, nb::handle provider) {
  SessionOptions options = session_options_from_python(python_options);
  options.provider = text_from_python(provider);
  const WithoutGil released;
  return session.share(options);
}

nb::object diagnostics(const Session& session) {
  std::string text;
  {
    // A run may hold the arena's lock while a Python allocator waits for the GIL.
    const WithoutGil released;
    text = session.diagnostics();
  }
  return text_to_python(text);
}

nb::dict run_keeping_all(const Session& session, const nb::list& feeds, nb::handle python_options) {
  std::map<std::string, Value> values;
  const Inputs inputs = inputs_from_python(feeds);
  run_without_gil(python_options,
                  [&](const RunOptions& options) { values = session.run_keeping_all(inputs, options); });
  nb::dict result;
  for (const auto& [name, value] : values) result[text_to_python(name)] = value_to_python(value);
  return result;
}

nb::object inspect(const nb::bytes& path, bool infer_shapes, const Limits& limits) {
  const std::string file = text_from_python(path);
  ModelInfo info;
  {
    const WithoutGil released;
    info = inspect_model(file, {.infer_shapes = infer_shapes, .limits = limits});
  }
  return describe(info);
}

nb::list element_types() {
  nb::list types;
  for (int code = 1; bit_width(static_cast<ElementType>(code)) > 0; ++code) {
    const auto type = static_cast<ElementType>(code);
    types.append(nb::make_tuple(code, text_to_python(to_string(type)), bit_width(type)));
  }
  return types;
}

void bind(nb::module_& module) {
  // Sessions in globals and in daemon threads outlive the module, which is no fault of the user's.
  nb::set_leak_warnings(false);
  bind_errors();
  bind_options(module);
  bind_kernels(module);
  bind_io(module);
  bind_binding(module);
  bind_hosting(module);
  bind_text(module);

  const auto options = nb::arg("options").none();
  nb::class_<Session>(module, "Session")
      .def_static("open", open_session)
      .def("inputs", [](const Session& self) { return describe(self.inputs()); })
      .def("overridable_initializers", [](const Session& self) { return describe(self.overridable_initializers()); })
      .def("outputs", [](const Session& self) { return describe(self.outputs()); })
      .def("metadata", [](const Session& self) { return describe(self.metadata()); })
      .def("intra_op_threads", &Session::intra_op_threads)
      .def("run", run, nb::arg("feeds"), nb::arg("names"), options)
      .def("run_into", run_into, nb::arg("feeds"), nb::arg("buffers"), options)
      .def("run_bound", run_bound, nb::arg("binding"), options)
      .def("share", share_session)
      .def("diagnostics", diagnostics)
      .def("close", &Session::close, nb::call_guard<WithoutGil>())
      .def("digests", digests)
      .def("mixes_rows", &Session::mixes_rows)
      .def("describe_padding",
           [](const Session& session) {
             std::string text;
             {
               const WithoutGil released;
               text = session.describe_padding();
             }
             return text_to_python(text);
           })
      .def("closed", &Session::closed)
      .def("run_keeping_all", run_keeping_all, nb::arg("feeds"), options);

  module.def("version", [] { return text_to_python(version()); });
  module.attr("binding_version") = WHIMBREL_VERSION;
  module.def("set_heap_trimming", set_heap_trimming, nb::arg("allowed"),
             "With False, no session in the process gives the heap's free pages back to the system.");
  module.def(
      "cpu_level", [] { return text_to_python(cpu_level_name()); }, nb::sig("def cpu_level() -> str"),
      "The kernels in use: `portable`, `avx2` or `avx512`.");
  module.def(
      "available_providers", [] { return list_of(available_providers(), text_to_python); },
      "The providers that can be used here, the best first and the CPU last.");
  module.def(
      "pass_names", [] { return list_of(pass_names(), text_to_python); },
      "The passes that `disabled_passes` may name, in running order.");
  module.def(
      "onnxruntime_library", [] { return text_to_python(onnxruntime_library().string()); },
      nb::sig("def onnxruntime_library() -> str"),
      "The path of the library that stands in for ONNX Runtime's, for `ORT_DYLIB_PATH` and the like.");
  module.def("quantize", [](nb::handle values, float scale, int zero_point, int type) {
    return value_to_python(
        quantize(value_from_python(values).tensor(), scale, zero_point, static_cast<ElementType>(type)));
  });
  module.def("dequantize", [](nb::handle codes, float scale, int zero_point) {
    return value_to_python(dequantize(value_from_python(codes).tensor(), scale, zero_point));
  });
  module.def("is_plain_array", is_plain_array, nb::arg().none());
  module.def("element_types", element_types);
  module.def("inspect_model", inspect);
  module.def(
      "to_chrome_trace", [](nb::handle events) { return text_to_python(to_chrome_trace(events_from_python(events))); },
      nb::sig("def to_chrome_trace(events: Iterable[NodeEvent], /) -> str"),
      "An event log as JSON for Chrome's trace viewer and Perfetto.");
}

}  // namespace
}  // namespace whimbrel::python

NB_MODULE(_native, module) { whimbrel::python::bind(module); }
