#include "ops/linear/fused_epilogue.h"

#include "ops/math/arithmetic.h"
#include "ops/shape_rules.h"

namespace whimbrel {

std::vector<Attribute> activation_attributes(const cpu::Activation& activation) {
  return {{"activation", static_cast<int64_t>(activation.kind)},
          {"activation_alpha", activation.alpha},
          {"activation_beta", activation.beta}};
}

cpu::Activation read_activation(Attributes& attributes, const std::string& suffix) {
  return {static_cast<cpu::ActivationKind>(attributes.get<int64_t>("activation" + suffix, 0)),
          attributes.get("activation_alpha" + suffix, 0.0F), attributes.get("activation_beta" + suffix, 0.0F)};
}

std::string packing_key(std::string_view kind, const Ints& numbers, std::span<const float> scales) {
  std::string key(kind);
  for (const int64_t number : numbers) key += "," + std::to_string(number);
  key += ";";
  if (!scales.empty()) key.append(reinterpret_cast<const char*>(scales.data()), scales.size_bytes());
  return key;
}

std::span<const float> optional_floats(const Call& io, int index) {
  return io.has_input(index) ? io.input(index).values<float>() : std::span<const float>();
}

std::span<const float> optional_floats(const Preparation& load, int index) {
  Constant* constant = load.constant(index);
  return constant != nullptr ? constant->tensor().values<float>() : std::span<const float>();
}

Dims FusedEpilogue::output_shape(const Inference& io, const Dims& sums) {
  return io.has_input(kResidual) ? broadcast(sums, io.shape(kResidual)) : sums;
}

void FusedEpilogue::run(Call& io, const Shape& sums, FunctionRef<void(float*, const cpu::Epilogue&)> compute) const {
  const float* bias = optional_floats(io, kBias).data();
  auto* out = io.output<float>(0);
  if (!io.has_input(kResidual) || io.input(kResidual).shape() == sums) {
    return compute(out, {bias, optional_floats(io, kResidual).data(), sums.empty() ? 1 : sums.back(), activation_});
  }
  Tensor plain = io.temporary(ElementType::Float32, sums);
  compute(plain.data<float>(), {.bias = bias});
  add_tensors(plain, io.input(kResidual), io.output(0), io.compute());
  cpu::activate(activation_, out, out, io.output(0).size());
}

}  // namespace whimbrel
