// com.microsoft's MatMulBnb4, whose 4-bit codes pick from a table that is not evenly spaced. The block kernels cannot
// decode those, so the weights become floats at load.
#include <array>

#include "cpu/convert/convert.h"
#include "cpu/gemm/block.h"
#include "model/graph/builder.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

constexpr std::array<float, 16> kFloat4{0,     1 / 192.0F,  2 / 3.0F,  1,  1 / 3.0F,  0.5F,  1 / 6.0F,  0.25F,
                                        -0.0F, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F};
// The quantiles of a normal distribution, from Dettmers et al., "QLoRA".
constexpr std::array<float, 16> kNormalFloat4{
    -1,          -0.69619280F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.09105004F, 0,
    0.07958030F, 0.16093020F,  0.24611230F,  0.33791524F,  0.44070983F,  0.56261700F,  0.72295684F,  1};

std::vector<Edge*> codebook_matmul(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  const auto depth = attributes.require<int64_t>("K");
  const auto columns = attributes.require<int64_t>("N");
  const auto block = attributes.require<int64_t>("block_size");
  const auto kind = attributes.require<int64_t>("quant_type");
  attributes.ignore({"training_mode"});
  if (depth < 1 || columns < 1 || block < 1 || block > INT32_MAX || kind < 0 || kind > 1)
    fail(ErrorCode::InvalidModel, "K, N and block_size must be positive, and quant_type 0 or 1");
  if (!in[1]->constant || !in[2]->constant) fail(ErrorCode::UnsupportedOperator, "the weights must be constants");
  const int64_t count = element_count({columns, depth});
  const std::span codes = in[1]->constant->tensor().values<uint8_t>();
  const Tensor& largest = in[2]->constant->tensor();
  if (std::ssize(codes) != divide_up(count, 2) || largest.size() != divide_up(count, block) ||
      !is_floating(largest.type())) {
    fail(ErrorCode::InvalidModel, "it has {} bytes of codes and {} scales, but must have {} and {}", codes.size(),
         largest.size(), divide_up(count, 2), divide_up(count, block));
  }
  Floats scales(largest.size());
  cpu::convert_serially(largest.raw_data(), largest.type(), scales.data(), ElementType::Float32, largest.size());
  Tensor weights(ElementType::Float32, {columns, depth});
  const std::span values = weights.values<float>();
  // The first code of a byte is its high half.
  for (int64_t i = 0; i < count; ++i)
    values[i] = (kind == 0 ? kFloat4 : kNormalFloat4)[codes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15] * scales[i / block];

  Edge* matrix = graph.add("CastLike", {graph.constant(std::move(weights)), in[2]});
  return {graph.add("MatMul", {in[0], attributes.get("transB", true) ? graph.add("Transpose", {matrix}) : matrix})};
}

}  // namespace

void add_codebook_matmul_ops(Registry& ops) {
  ops.expand("com.microsoft.MatMulBnb4", since(1), codebook_matmul).inputs(3);
}

}  // namespace whimbrel
