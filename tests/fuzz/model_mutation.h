#pragma once

#include "fuzz/target.h"

namespace whimbrel::fuzz {

// Changes a model's attributes, shapes, types, elements or wiring, and leaves a file that the reader mostly takes.
std::string mutate_model(std::string model, Random& random);

}  // namespace whimbrel::fuzz
