#pragma once

#include "model/onnx/model.h"

namespace whimbrel {

// What the classical models become in an outline. Their attributes are their weights.
constexpr std::string_view kOutlinedClassifier = "whimbrel.Classifier";
constexpr std::string_view kOutlinedRegressor = "whimbrel.Regressor";

// The model without its weights, which is small enough to keep for questions about its structure. Large constants are
// left out, so its graphs can be analysed and not run.
Model outline_of(Model model);

}  // namespace whimbrel
