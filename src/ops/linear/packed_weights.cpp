#include "ops/linear/packed_weights.h"

#include <bit>

#include "model/graph/constant.h"
#include "ops/linear/fused_epilogue.h"

namespace whimbrel {
namespace {

// Quantizing the rows would take a smaller product as long as it saves. Such are also a classifier's last layer and a
// router of experts, where a rounding may change the choice.
bool gains_from_8_bits(const cpu::Weights& weights) { return weights.depth >= 64 && weights.columns >= 64; }

// Empty unless some of the matrices are to be quantized.
std::vector<float> balance_of(Preparation& load, std::span<const WeightInput> inputs) {
  if (load.precision() != Precision::Int8) return {};
  std::optional<cpu::WeightSurvey> survey;
  for (const WeightInput& input : inputs) {
    const Constant& constant = *load.constant(input.index);
    if (!gains_from_8_bits(input.over(nullptr, constant.shape()))) continue;
    if (!survey) survey.emplace();
    survey->add(input.over(constant.unaligned_data(), constant.shape()), load.compute());
  }
  return survey && survey->suits_8_bits() ? survey->balance() : std::vector<float>();
}

}  // namespace

cpu::Weights WeightInput::over(const void* data, const Shape& shape) const {
  if (is_transposed) return {{data, 1, shape[1]}, shape[1], shape[0], alpha, column_scales.data()};
  return {{data, shape[1], 1}, shape[0], shape[1], alpha, column_scales.data()};
}

std::vector<std::shared_ptr<const PackedWeights>> pack_weights(Preparation& load, std::span<const WeightInput> inputs) {
  const std::vector<float> balance = balance_of(load, inputs);
  std::vector<std::shared_ptr<const PackedWeights>> packed;
  for (const WeightInput& input : inputs) {
    Constant& constant = *load.constant(input.index);
    const bool quantizes = !balance.empty() && gains_from_8_bits(input.over(nullptr, constant.shape()));
    const Precision precision =
        quantizes || load.precision() == Precision::BFloat16 ? load.precision() : Precision::Float32;
    const Ints form{static_cast<int64_t>(precision), input.is_transposed, std::bit_cast<int32_t>(input.alpha),
                    std::ssize(input.column_scales)};
    const std::string key =
        packing_key("matrix", form, input.column_scales) + (quantizes ? packing_key("", {}, balance) : "");
    packed.push_back(constant.derived<PackedWeights>(key, [&] {
      const cpu::Weights weights = input.over(constant.unaligned_data(), constant.shape());
      if (quantizes) return PackedWeights(cpu::QuantizedMatrix(weights, balance, load.compute()));
      return PackedWeights(precision == Precision::BFloat16
                               ? cpu::PackedMatrix(weights, load.compute(), cpu::bfloat16_product_kernel())
                               : cpu::PackedMatrix::in_fewest_bytes(weights, load.compute()));
    }));
    load.report_precision(precision, quantizes ? ElementType::Int8 : packed.back()->floats()->kernel().weight_type);
    load.release(input.index);
  }
  return packed;
}

void multiply_rows(Call& io, const float* a, int64_t rows, std::span<const WeightProduct> products) {
  const int64_t depth = products.front().b->depth();
  std::optional<cpu::QuantizedRows> quantized;
  // Neighbours that have one kernel share a parallel loop.
  detail::InlineVector<cpu::Product> alike;
  const auto multiply_alike = [&] {
    cpu::gemm(a, rows, depth, {alike.data(), alike.size()}, io.compute());
    alike.clear();
  };
  for (const auto& [b, out, epilogue] : products) {
    io.count_flops(2 * rows * depth * b->columns());
    if (const cpu::QuantizedMatrix* codes = b->codes()) {
      if (!quantized) quantized.emplace(a, rows, *codes, io.compute());
      quantized->multiply(*codes, out, epilogue, io.compute());
      continue;
    }
    if (!alike.empty() && &alike.back().b->kernel() != &b->floats()->kernel()) multiply_alike();
    alike.push_back({b->floats(), out, b->columns(), epilogue});
  }
  multiply_alike();
}

}  // namespace whimbrel
