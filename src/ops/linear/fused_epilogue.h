#pragma once

#include <string>
#include <vector>

#include "cpu/activation/epilogue.h"
#include "ops/operator.h"

namespace whimbrel {

// How a fused node's attributes spell an activation. `suffix` tells the members of a group apart.
std::vector<Attribute> activation_attributes(const cpu::Activation& activation);
cpu::Activation read_activation(Attributes& attributes, const std::string& suffix = {});

// The key under which a packing of a weight is shared: the numbers that shape it, and the scales folded into it.
std::string packing_key(std::string_view kind, const Ints& numbers, std::span<const float> scales);

// What a fused product or convolution does after its sums: activation(sum * scale + bias + residual). The scale goes
// into the weights. The residual may have any shape that broadcasts with the sums.
class FusedEpilogue {
 public:
  // The node's inputs.
  static constexpr int kBias = 2;
  static constexpr int kScale = 3;
  static constexpr int kResidual = 4;

  FusedEpilogue() = default;
  explicit FusedEpilogue(Attributes& attributes) : activation_(read_activation(attributes)) {}

  static Dims output_shape(const Inference& io, const Dims& sums);

  const cpu::Activation& activation() const { return activation_; }

  // `compute` writes sums of that shape through an epilogue.
  void run(Call& io, const Shape& sums, FunctionRef<void(float*, const cpu::Epilogue&)> compute) const;

 private:
  cpu::Activation activation_;
};

// The elements of an optional float input; none if it is omitted.
std::span<const float> optional_floats(const Call& io, int index);
std::span<const float> optional_floats(const Preparation& load, int index);

}  // namespace whimbrel
