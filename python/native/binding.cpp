#include "binding.h"

#include "gil.h"
#include "values.h"

namespace nb = nanobind;

namespace whimbrel::python {

void bind_binding(nb::module_& module) {
  using Use = GuardedBinding::Use;
  const auto bind_input = [](GuardedBinding& self, nb::handle name, nb::handle value) {
    Use { self } -> bind_input(text_from_python(name), value_from_python(value));
  };
  const auto bind_output = [](GuardedBinding& self, nb::handle name, nb::handle buffer) {
    Use {
      self
      } -> bind_output(text_from_python(name), buffer.is_none() ? Tensor() : value_from_python(buffer).tensor());
  };
  const auto bind_output_on_device = [](GuardedBinding& self, nb::handle name) {
    const Use binding(self);
    binding->bind_output_on_device(text_from_python(name));
  };
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def("__init__",
           [](DeviceTensor* self, const Session& session, nb::handle value) {
             const Tensor host = value_from_python(value).tensor();
             const WithoutGil waiting;
             new (self) DeviceTensor{session.to_device(host)};
           })
      .def_prop_ro("element_type", [](const DeviceTensor& self) { return static_cast<int>(self.tensor.type()); })
      .def_prop_ro("shape", [](const DeviceTensor& self) { return shape_to_python(self.tensor.shape()); })
      .def_prop_ro("nbytes", [](const DeviceTensor& self) { return self.tensor.byte_size(); })
      .def("to_host", [](const DeviceTensor& self) {
        const auto download = [&] {
          const WithoutGil waiting;
          return self.tensor.to_host();
        };
        return value_to_python(download());
      });
  nb::class_<GuardedBinding>(module, "Binding")
      .def(nb::init<const Session&>())
      .def("bind_input", bind_input, nb::arg(), nb::arg().none())
      .def("bind_output", bind_output, nb::arg(), nb::arg().none())
      .def("bind_output_on_device", bind_output_on_device)
      .def("clear_inputs",
           [](GuardedBinding& self) {
             Use { self } -> clear_inputs();
           })
      .def("clear_outputs",
           [](GuardedBinding& self) {
             Use { self } -> clear_outputs();
           })
      .def("output",
           [](GuardedBinding& self, size_t index) { return value_to_python(Use { self } -> outputs().at(index)); });
}

}  // namespace whimbrel::python
