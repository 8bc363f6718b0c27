#pragma once

#include <nanobind/nanobind.h>

namespace whimbrel::python {

/// Tokenizers, embedders and rerankers; whimbrel/_text.py holds the other half.
void bind_text(nanobind::module_& module);

}  // namespace whimbrel::python
