#pragma once

#include <nanobind/nanobind.h>

// The batcher and the pool over Python objects; whimbrel/_hosting.py holds the other half.
namespace whimbrel::python {

void bind_hosting(nanobind::module_& module);

}  // namespace whimbrel::python
