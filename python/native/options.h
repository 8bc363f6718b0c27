#pragma once

#include <nanobind/nanobind.h>

#include "whimbrel/session.h"

// These read the classes of whimbrel/_options.py. A field of the wrong type is InvalidArgument, and is named.
namespace whimbrel::python {

SessionOptions session_options_from_python(nanobind::handle options);

/// All but the event log.
RunOptions run_options_from_python(nanobind::handle options);

/// Adds Limits and StopSource.
void bind_options(nanobind::module_& module);

}  // namespace whimbrel::python
