#pragma once

#include <optional>

#include "cpu/activation/activation.h"
#include "model/graph/graph.h"

namespace whimbrel {

// What follows a product or a convolution, gathered for its epilogue: out = activation(sum * scale + bias + residual).
struct Epilogue {
  // A value for each channel, or none.
  Floats scale;
  Floats bias;
  Edge* residual = nullptr;
  std::vector<Attribute> activation;
  // The nodes that it takes over, in order, starting with the product itself.
  std::vector<Node*> nodes;

  // Where the channels are: how many axes follow them, and how many there are (0 if unknown).
  int axes_after_channels = 0;
  int64_t channels = 0;

  // Extends it over as many of the nodes that follow as it can express.
  void gather();

  // Adds the fused node, with `inputs` followed by the bias, scale and residual, and erases the nodes that it replaces.
  void emit(Graph& graph, std::string op, std::vector<Edge*> inputs, std::vector<Attribute> attributes,
            const std::vector<Edge*>& last_inputs = {}) const;
};

// The scale and shift of a BatchNormalization for inference whose parameters are constants, one for each channel.
struct Affine {
  Floats scale;
  Floats shift;
};
std::optional<Affine> batch_norm_as_affine(const Node& node);

// What a node does to its first input, if an epilogue can do that.
std::optional<cpu::Activation> as_activation(const Node& node);

// The values of a float32 constant.
Floats floats_of(const Edge& edge);

// Calls `visit` on each node, last first. It may replace that node and those that follow it.
template <class Visit>
void for_each_backwards(Graph& graph, const Visit& visit) {
  for (auto next = graph.nodes().end(); next != graph.nodes().begin();) {
    const auto node = std::prev(next);
    const bool is_first = node == graph.nodes().begin();
    const auto earlier = is_first ? node : std::prev(node);
    visit(*node);
    if (is_first) break;
    next = std::next(earlier);
  }
}

}  // namespace whimbrel
