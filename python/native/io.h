#pragma once

#include <nanobind/nanobind.h>

namespace whimbrel::python {

void bind_io(nanobind::module_& module);

}  // namespace whimbrel::python
