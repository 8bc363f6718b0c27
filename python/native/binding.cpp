#include "binding.h"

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
  nb::class_<GuardedBinding>(module, "Binding")
      .def(nb::init<const Session&>())
      .def("bind_input", bind_input, nb::arg(), nb::arg().none())
      .def("bind_output", bind_output, nb::arg(), nb::arg().none())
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
