#pragma once

#include "cpu/ml/forest.h"
#include "ops/operator.h"

namespace whimbrel {

// A list of numbers from a float attribute, or from its twin whose name ends in "_as_tensor".
std::vector<double> read_numbers(Attributes& attributes, const std::string& name);

// From TreeEnsembleRegressor's or TreeEnsembleClassifier's attributes, whose votes have names that start with `prefix`.
cpu::Forest read_listed_forest(Attributes& attributes, const std::string& prefix, int64_t targets);

// From TreeEnsemble's.
cpu::Forest read_indexed_forest(Attributes& attributes, int64_t targets);

}  // namespace whimbrel
