#pragma once

#include "model/onnx/model.h"
#include "model/onnx/model_writer.h"

namespace whimbrel {

// Only puts the nodes in an order that can run, as ONNX's checker demands.
GraphEdit ordering_edit(const Model& model);

// Also applies what the basic passes do. Functions and subgraphs stay as they are.
GraphEdit optimizing_edit(Model model, const Limits& limits);

}  // namespace whimbrel
