#pragma once

#include <nanobind/nanobind.h>

#include "whimbrel/custom_operator.h"

// Custom kernels that are written in Python; whimbrel/_kernels.py holds the other half.
namespace whimbrel::python {

/// From (domain, type, make, output types).
CustomOperator custom_operator_from_python(nanobind::handle registration);

/// The operators of a library that was built for ONNX Runtime.
struct OperatorLibrary {
  std::vector<CustomOperator> operators;
};

void bind_kernels(nanobind::module_& module);

}  // namespace whimbrel::python
