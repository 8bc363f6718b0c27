// Gives MatMul and Gemm their transpositions, bias, residual and activation.
#include <algorithm>

#include "passes/analysis/edges.h"
#include "passes/fuse/passes.h"
#include "passes/match/epilogue.h"

namespace whimbrel {
namespace {

struct Factor {
  Edge* value;
  bool transposed;
};

bool swaps_last_axes(const Node* node) {
  std::optional<Ints> order = is(node, "Transpose") ? permutation_of(*node) : std::nullopt;
  if (!order || order->size() < 2) return false;
  std::swap(order->end()[-1], order->end()[-2]);
  return std::is_sorted(order->begin(), order->end());
}

// Looks through a Transpose that only swaps the last two axes.
Factor read_factor(Node& product, int index, const char* attribute) {
  Factor factor{product.input(index), product.attribute<int64_t>(attribute, 0) != 0};
  const Node* transpose = made_by(factor.value, "Transpose");
  // Packed weights want their other factor's rows contiguous.
  if (!swaps_last_axes(transpose) || (index == 0 && product.input(1)->constant)) return factor;
  product.absorb(*transpose);
  return {transpose->input(0), !factor.transposed};
}

// Gemm's third input, if it is absent or a constant row.
std::optional<Floats> gemm_bias(const Node& gemm, int64_t columns) {
  const Edge* addend = gemm.input(2);
  if (addend == nullptr) return Floats();
  if (!is_float(addend) || !addend->constant || columns == 0) return std::nullopt;
  const Shape& shape = addend->constant->shape();
  if (shape != Shape{columns} && shape != Shape{1, columns}) return std::nullopt;
  Floats bias = floats_of(*addend);
  for (float& value : bias) value *= gemm.attribute("beta", 1.0F);
  return bias;
}

// Only the right factor is packed, so (W xT)T becomes x WT.
bool move_weights_right(Graph& graph, Node& product) {
  Edge* const weights = product.input(0);
  const Node* const before = made_by(product.input(1), "Transpose");
  Node* const after = product.output()->sole_reader();
  if (!weights->constant || weights->rank() != 2 || !swaps_last_axes(before) || !swaps_last_axes(after)) return false;
  product.absorb(*before);
  Epilogue epilogue{.nodes = {&product, after}};
  epilogue.channels = weights->constant->shape()[0];
  epilogue.gather();
  epilogue.emit(graph, "whimbrel.MatMul", {before->input(0), weights}, {{"transB", true}});
  return true;
}

void fuse_into_matmul(Graph& graph, Node& node) {
  const bool is_gemm = is(&node, "Gemm");
  if ((!is_gemm && !is(&node, "MatMul")) || !is_float(node.input(0)) || !is_float(node.input(1))) return;
  if (is_gemm &&
      ((node.opset < 29 ? node.input(0)->rank() != 2 : node.input(0)->rank() < 2) || node.input(1)->rank() != 2))
    return;
  if (!is_gemm && move_weights_right(graph, node)) return;
  const Factor a = read_factor(node, 0, "transA");
  const Factor b = read_factor(node, 1, "transB");

  Epilogue epilogue{.nodes = {&node}};
  if (b.value->constant && b.value->rank() == 2) epilogue.channels = b.value->constant->shape()[b.transposed ? 0 : 1];
  if (is_gemm) {
    std::optional<Floats> bias = gemm_bias(node, epilogue.channels);
    if (!bias) return;
    epilogue.bias = std::move(*bias);
  }
  epilogue.gather();
  epilogue.emit(graph, "whimbrel.MatMul", {a.value, b.value},
                {{"transA", a.transposed}, {"transB", b.transposed}, {"alpha", node.attribute("alpha", 1.0F)}});
}

}  // namespace

// Backwards, so that of two products that are added the later one takes the other as its residual.
void fuse_matmul(Graph& graph, const Registry& /*operators*/) {
  for_each_backwards(graph, [&](Node& node) { fuse_into_matmul(graph, node); });
}

}  // namespace whimbrel
