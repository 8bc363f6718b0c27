#include "options.h"

#include <algorithm>
#include <array>

#include "gil.h"
#include "kernels.h"
#include "values.h"
#include "whimbrel/error.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

constexpr std::array<std::pair<const char*, int64_t Limits::*>, 9> kLimits{{
    {"max_model_bytes", &Limits::max_model_bytes},
    {"max_nodes", &Limits::max_nodes},
    {"max_nesting", &Limits::max_nesting},
    {"max_rank", &Limits::max_rank},
    {"max_tensor_elements", &Limits::max_tensor_elements},
    {"max_live_bytes", &Limits::max_live_bytes},
    {"max_loop_iterations", &Limits::max_loop_iterations},
    {"max_steps", &Limits::max_steps},
    {"max_unpinned_bytes", &Limits::max_unpinned_bytes},
}};

/// Calls a Python object's allocate and deallocate, from whichever thread the engine is on.
class PythonAllocator final : public Allocator {
 public:
  explicit PythonAllocator(nb::handle allocator) : allocator_(share(allocator)) {}

  void* allocate(size_t bytes, size_t alignment) override {
    const WithGil gil;
    const nb::object address = call("allocate", nb::make_tuple(bytes, alignment));
    if (!nb::isinstance<nb::int_>(address)) return nullptr;
    return PyLong_AsVoidPtr(address.ptr());
  }

  void deallocate(void* data, size_t bytes, size_t alignment) noexcept override {
    const WithGil gil;
    const nb::error_scope pending_exception;
    call("deallocate", nb::make_tuple(reinterpret_cast<uintptr_t>(data), bytes, alignment));
  }

 private:
  /// A Python exception cannot travel through the engine, so it is printed, and the result is None.
  nb::object call(const char* method, const nb::tuple& arguments) const {
    try {
      return call_with(nb::handle(allocator_.get()).attr(method), arguments);
    } catch (nb::python_error& error) {
      error.discard_as_unraisable(allocator_.get());
      return nb::none();
    }
  }

  std::shared_ptr<PyObject> allocator_;
};

Stop new_stop() {
  const std::stop_source source;
  return {source.get_token(), source};
}

bool flag(nb::handle options, const char* name) { return static_cast<bool>(nb::bool_(options.attr(name))); }

LoadMode load_mode_from_python(nb::handle name) {
  constexpr std::array<std::string_view, 4> kNames{"default", "copy", "mapped", "metadata_only"};
  const std::string text = text_from_python(name);
  const auto* found = std::find(kNames.begin(), kNames.end(), text);
  if (found != kNames.end()) return static_cast<LoadMode>(found - kNames.begin());
  throw Error(ErrorCode::InvalidArgument,
              "option 'load_mode' is '" + text + "', but must be default, copy, mapped or metadata_only");
}

// Python's monotonic clock need not be the same as C++'s, so only the time that is left carries over.
std::chrono::steady_clock::time_point deadline_from_python(double deadline) {
  constexpr double kFarAway = 1e9;
  const double left = deadline - nb::cast<double>(call_python(nb::module_::import_("time").attr("monotonic")));
  const std::chrono::duration<double> bounded(left > 0 ? std::min(left, kFarAway) : 0);
  return std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(bounded);
}

std::map<std::string, Tensor> tensors_from_python(nb::handle named) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, value] : inputs_from_python(nb::borrow<nb::list>(named))) tensors[name] = value.tensor();
  return tensors;
}

}  // namespace

SessionOptions session_options_from_python(nb::handle options) {
  const int level = field<int>(options, "graph_optimization_level", "a GraphOptimizationLevel");
  const nb::object allocator = options.attr("allocator");
  std::vector<CustomOperator> custom_operators;
  for (const nb::handle custom : options.attr("custom_operators")) {
    custom_operators.push_back(custom_operator_from_python(call_python(custom.attr("_registration"))));
  }
  for (const nb::handle library : options.attr("_libraries").attr("values")()) {
    const auto& more = nb::cast<const OperatorLibrary&>(library.attr("operators")).operators;
    custom_operators.insert(custom_operators.end(), more.begin(), more.end());
  }
  const nb::object weights = call_python(options.attr("_weights_for_engine"));
  SessionOptions result{
      .device_id = field<int>(options, "device_id", "an integer"),
      .intra_op_threads = field<int>(options, "intra_op_num_threads", "an integer"),
      .inter_op_threads = field<int>(options, "inter_op_num_threads", "an integer"),
      .private_thread_pool = flag(options, "private_thread_pool"),
      .dedicated_run_threads = flag(options, "dedicated_run_threads"),
      .optimization = level == 0   ? OptimizationLevel::None
                      : level == 1 ? OptimizationLevel::Basic
                                   : OptimizationLevel::All,
      .disabled_passes = texts_from_python(options.attr("disabled_passes")),
      .precision = parse_precision(text_from_python(options.attr("precision"))),
      .low_memory = flag(options, "low_memory"),
      .per_row_quantization = flag(options, "per_row_quantization"),
      .skip_padding = flag(options, "skip_padding"),
      .keep_model = flag(options, "keep_model"),
      .limits = field<Limits>(options, "limits", "a Limits"),
      .allocator = allocator.is_none() ? nullptr : std::make_shared<PythonAllocator>(allocator),
      .check_allocator = flag(options, "check_allocator"),
      .custom_operators = std::move(custom_operators),
      .use_arena = flag(options, "enable_cpu_mem_arena"),
      .trim_on_release = flag(options, "trim_on_release"),
      .trim_after_load = flag(options, "trim_after_load"),
      .trim_after_run = flag(options, "trim_after_run"),
      .load_mode = load_mode_from_python(options.attr("load_mode")),
      .touch_pages = flag(options, "touch_pages"),
      .io = {field<int>(options, "io_threads", "an integer"), field<int64_t>(options, "io_block_bytes", "an integer")},
      .trace_io = flag(options, "trace_io"),
      .compute_sha256 = flag(options, "compute_sha256"),
      .capture_placement = flag(options, "capture_placement"),
      .external_data_folder = text_from_python(options.attr("_external_data_folder")),
      .flush_denormals = flag(options, "_flushes_denormals"),
      .float_nodes = texts_from_python(options.attr("float_nodes")),
      .initializers = tensors_from_python(weights[0]),
      .external_files = tensors_from_python(weights[1])};
  if (const nb::object digest = options.attr("expected_sha256"); !digest.is_none()) {
    result.expected_sha256 = text_from_python(digest);
    // An unset variable in the caller's configuration must not turn the check off.
    if (result.expected_sha256.empty())
      throw Error(ErrorCode::InvalidArgument, "expected_sha256 is empty, but must be 64 hex digits or None");
  }
  for (const nb::handle setting : options.attr("provider_options").attr("items")()) {
    const nb::object value = setting[1];
    result.provider_options[text_from_python(setting[0])] =
        nb::isinstance<nb::bool_>(value) ? (nb::cast<bool>(value) ? "1" : "0") : text_from_python(nb::str(value));
  }
  for (const nb::handle pin : options.attr("expected_external_sha256").attr("items")()) {
    result.expected_external_sha256[text_from_python(pin[0])] = text_from_python(pin[1]);
  }
  return result;
}

RunOptions run_options_from_python(nb::handle options) {
  if (options.is_none()) return {};
  RunOptions result{.require_finite = flag(options, "require_finite"),
                    .skip_padding = flag(options, "skip_padding"),
                    .verbose = flag(options, "verbose"),
                    .stop_token = nb::cast<const Stop&>(options.attr("_stop")).token};
  if (!nb::isinstance<nb::iterable>(options.attr("row_lengths")))
    throw Error(ErrorCode::InvalidArgument, "row_lengths must be a sequence of integers");
  for (const nb::handle length : options.attr("row_lengths")) {
    if (!nb::try_cast(length, result.row_lengths.emplace_back()))
      throw Error(ErrorCode::InvalidArgument, "row_lengths must hold integers");
  }
  if (!options.attr("seed").is_none()) result.seed = field<uint64_t>(options, "seed", "an integer in [0, 2**64)");
  if (!options.attr("deadline").is_none())
    result.deadline = deadline_from_python(field<double>(options, "deadline", "a time.monotonic() value"));
  return result;
}

void bind_options(nb::module_& module) {
  nb::class_<Limits> limits(module, "Limits", "Bounds on what a model may ask for. Passing one is LimitExceeded.");
  limits.def("__init__", [](Limits* self, const nb::kwargs& changes) {
    Limits chosen;
    const nb::object fields = nb::cast(&chosen, nb::rv_policy::reference);
    for (const auto& [name, value] : changes) nb::setattr(fields, name, value);
    new (self) Limits(chosen);
  });
  limits.def_static("strict", &Limits::strict, "The preset for games and untrusted files.");
  limits.def("__copy__", [](const Limits& self) { return self; });
  for (const auto& [name, member] : kLimits) limits.def_rw(name, member);

  nb::class_<Stop>(module, "StopSource")
      .def("__init__", [](Stop* self) { new (self) Stop(new_stop()); })
      .def("child",
           [](const Stop& self) {
             Stop child = new_stop();
             using Link = std::stop_callback<std::function<void()>>;
             // Dropping it waits for a stop under way, which may need the GIL to complete a request.
             child.link_to_parent.reset(
                 new Link(self.token, [source = child.source] { std::stop_source(source).request_stop(); }),
                 [](const Link* link) {
                   const WithoutGil released;
                   delete link;
                 });
             return child;
           })
      .def(
          "request_stop", [](Stop& self) { self.source.request_stop(); }, nb::call_guard<WithoutGil>())
      .def("stop_requested", [](const Stop& self) { return self.token.stop_requested(); });
}

}  // namespace whimbrel::python
