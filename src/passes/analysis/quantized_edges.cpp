#include "passes/analysis/quantized_edges.h"

#include "ops/quant/block_matmul.h"
#include "ops/quant/integer_node.h"
#include "ops/quant/parameters.h"
#include "ops/tensor/as_type.h"
#include "passes/analysis/edges.h"

namespace whimbrel {
namespace {

constexpr const char* kReleased = "__folds";

}  // namespace

std::optional<cpu::CodeFormat> constant_format(const Node* node) {
  const bool quantizes = is(node, "QuantizeLinear");
  if (!quantizes && !is(node, "DequantizeLinear")) return std::nullopt;
  const ElementType type = (quantizes ? node->output() : node->input(0))->facts.type;
  const std::optional<float> scale = scalar(node->input(1));
  if (!scale || !is_byte(type) || !is_float(quantizes ? node->input(0) : node->output())) return std::nullopt;
  if (is_half(static_cast<ElementType>(node->attribute<int64_t>("precision", 0)))) return std::nullopt;
  const Edge* zero = node->input(2);
  if (zero != nullptr && (!zero->constant || zero->constant->size() != 1 || zero->facts.type != type))
    return std::nullopt;
  return cpu::CodeFormat{*scale, zero != nullptr ? scalar_of<int32_t>(zero->constant->tensor(), "the zero point") : 0,
                         type == ElementType::Int8};
}

bool is_narrow_weight(const Node& node) {
  if (!is(&node, "DequantizeLinear") || node.find(kReleased) != nullptr || !is_float(node.output())) return false;
  for (const Edge* input : node.inputs()) {
    if (input != nullptr && !input->constant) return false;
  }
  const ElementType type = node.input(0)->facts.type;
  return is_integer(type) && bit_width(type) <= 8 && node.input(0)->rank() >= 2 && node.output()->rank() >= 2 &&
         node.input(0)->constant->size() > 0 && is_float(node.input(1));
}

void release_narrow_weight(Node& node) {
  node.set(kReleased, 1);
  node.analysed = false;
}

std::optional<Channels> channels_of(const Node& product) {
  if (is(&product, kBlockMatMul)) return Channels{0, product.attribute<int64_t>("N", 0)};
  const bool convolves = is(&product, kIntegerConv);
  if (!convolves && !is(&product, kIntegerMatMul)) return std::nullopt;
  const Edge* weights = product.input(1);
  if (weights->rank() < (convolves ? 3 : 2)) return std::nullopt;
  const Dims& shape = *weights->facts.shape;
  const Dim count = convolves ? shape[0] : shape.end()[product.attribute<int64_t>("transB", 0) != 0 ? -2 : -1];
  if (!count.is_number() || count == 0) return std::nullopt;
  return Channels{convolves ? weights->rank() - 2 : 0, count.number()};
}

}  // namespace whimbrel
