#include "kernels.h"

#include <map>
#include <thread>

#include "gil.h"
#include "values.h"
#include "whimbrel/error.h"
#include "whimbrel/onnxruntime.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

/// Python may keep it after the kernel has returned, or hand it to another thread.
struct CallHandle {
  KernelCall* call;
  std::thread::id thread = std::this_thread::get_id();

  KernelCall& get() const {
    if (call != nullptr && thread == std::this_thread::get_id()) return *call;
    throw Error(ErrorCode::InvalidArgument, "a KernelCall works only on its kernel's thread, until the kernel returns");
  }
};

struct AttributeToPython {
  nb::object operator()(int64_t number) const { return nb::cast(number); }
  nb::object operator()(float number) const { return nb::cast(number); }
  nb::object operator()(const std::string& text) const { return text_to_python(text); }
  nb::object operator()(const Tensor& tensor) const { return value_to_python(tensor); }
  nb::object operator()(const PreparedGraph& graph) const { return nb::cast(graph, nb::rv_policy::copy); }
  template <class T>
  nb::object operator()(const std::vector<T>& items) const {
    return list_of(items, *this);
  }
};

std::vector<Value> values_from_python(nb::handle plain) { return value_from_python(plain).take_items(); }

std::vector<Value> call_kernel(nb::handle kernel, KernelCall& call) {
  const WithGil gil;
  const nb::object handle = nb::cast(CallHandle{&call});
  struct Expire {
    CallHandle& handle;
    ~Expire() { handle.call = nullptr; }
  } const expire{nb::cast<CallHandle&>(handle)};
  return values_from_python(call_python(kernel, handle, list_of(call.inputs(), value_to_python)));
}

Kernel make_kernel(nb::handle make, const KernelNode& node) {
  const WithGil gil;
  nb::dict attributes;
  for (const auto& [name, value] : node.attributes)
    attributes[text_to_python(name)] = std::visit(AttributeToPython(), value);
  const auto kernel =
      share(call_python(make, text_to_python(node.name), node.opset, node.inputs, node.outputs, attributes));
  return [kernel](KernelCall& call) { return call_kernel(kernel.get(), call); };
}

// The same for all sessions with one Python operator, so that they can share a plan. `make` is a method of that
// operator.
KernelFactory factory_for(nb::handle make) {
  static auto& known = *new std::map<const PyObject*, std::weak_ptr<const KernelFactory::Function>>;
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = known[nb::object(make.attr("__self__")).ptr()];
  std::shared_ptr<const KernelFactory::Function> function = entry.lock();
  if (!function) {
    entry = function = std::make_shared<const KernelFactory::Function>(
        [held = share(make)](const KernelNode& node) { return make_kernel(held.get(), node); });
  }
  return KernelFactory(function);
}

nb::list run_graph(const CallHandle& self, const PreparedGraph& graph, nb::handle plain) {
  std::vector<Value> values = values_from_python(plain);
  {
    const WithoutGil released;
    values = self.get().run(graph, std::move(values));
  }
  return list_of(values, value_to_python);
}

}  // namespace

CustomOperator custom_operator_from_python(nb::handle registration) {
  CustomOperator custom{text_from_python(registration[0]), text_from_python(registration[1]),
                        factory_for(registration[2])};
  for (const nb::handle type : registration[3])
    custom.output_types.push_back(static_cast<ElementType>(nb::cast<int>(type)));
  return custom;
}

void bind_kernels(nb::module_& module) {
  nb::class_<PreparedGraph>(module, "PreparedGraph", "A graph attribute that is ready for KernelCall.run.")
      .def_prop_ro("input_names", [](const PreparedGraph& self) { return list_of(self.input_names, text_to_python); })
      .def_prop_ro("output_names",
                   [](const PreparedGraph& self) { return list_of(self.output_names, text_to_python); });

  nb::class_<OperatorLibrary>(module, "OperatorLibrary").def("__init__", [](OperatorLibrary* self, nb::handle path) {
    new (self) OperatorLibrary{load_custom_operators(text_from_python(path))};
  });

  nb::class_<CallHandle>(module, "KernelCall")
      .def("allocate",
           [](const CallHandle& self, int type, nb::handle shape) {
             return value_to_python(self.get().allocate(static_cast<ElementType>(type), shape_from_python(shape)));
           })
      .def("run", run_graph)
      .def("check_stop", [](const CallHandle& self) { self.get().check_stop(); });
}

}  // namespace whimbrel::python
