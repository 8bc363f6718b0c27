#pragma once

#include <string>
#include <vector>

#include "whimbrel/session.h"

namespace whimbrel::cli {

/// Reads each NAME=FILE or FILE. A .npz file without a name gives all of its arrays; any other is the only input.
/// A name that is repeated gives the items of a sequence.
Inputs read_inputs(const Session& session, const std::vector<std::string>& arguments);

/// Adds made-up values for the inputs that `inputs` lacks. A free dimension takes its size from `shapes` (each
/// NAME=1x128), or from a dimension of the same name in another input, or else is 1.
void make_up_inputs(const Session& session, const std::vector<std::string>& shapes, Inputs& inputs);

}  // namespace whimbrel::cli
