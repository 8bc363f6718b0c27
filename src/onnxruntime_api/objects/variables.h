// A program that was written for ONNX Runtime cannot pass Whimbrel's options, so environment variables do.
#pragma once

#include "whimbrel/options.h"

namespace whimbrel::ort {

// Overrides the options that have a variable which is set and not empty. A bad value is a failure that names it.
void apply_variables(SessionOptions& options);

// Throws what a session of any model would, given these options.
void try_options(const SessionOptions& options);

}  // namespace whimbrel::ort
