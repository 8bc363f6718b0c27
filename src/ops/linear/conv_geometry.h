#pragma once

#include <algorithm>

#include "cpu/conv/conv.h"
#include "ops/operator.h"

namespace whimbrel {

template <class Sizes>
Sizes channels_first(Sizes shape) {
  if (shape.size() > 2) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

template <class Sizes>
Sizes channels_last(Sizes shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

// A channels-first tensor as [batch, channels, positions].
inline Shape as_planes(const Shape& shape) {
  return {shape[0], shape[1], element_count({shape.begin() + 2, shape.end()})};
}

// The attributes that all convolutions share, and the sizes that follow from them. Shapes have their channels first.
class ConvGeometry {
 public:
  // That of a node without attributes.
  ConvGeometry() = default;
  ConvGeometry(Attributes& attributes, bool transposed);

  // Checks the two against each other and against the attributes.
  Dims output_shape(const Dims& input, const Dims& weights) const;
  Dim output_channels(const Dims& weights) const { return transposed_ ? weights[1] * groups_ : weights[0]; }

  // These take shapes that output_shape() has accepted.
  cpu::ConvSpec spec(const Shape& weights) const;
  cpu::ConvShape sizes(const Shape& input, const Shape& weights, const Shape& output) const;
  int64_t flops(const Shape& input, const Shape& weights, const Shape& output) const;

  // Throws unless these can be the weights, whatever the input.
  void check_weights(const Dims& weights) const;

 private:
  enum class AutoPad { NotSet, Valid, SameUpper, SameLower };
  struct Axis {
    int64_t stride;
    int64_t dilation;
    int64_t pad_before;
    int64_t pad_after;
    int64_t output_padding;
    int64_t wanted_output;  // Or -1.
  };

  Axis axis(size_t index, size_t count) const;
  Dim output_size(const Axis& axis, Dim input, Dim kernel) const;
  int64_t pad_before(const Axis& axis, int64_t input, int64_t kernel, int64_t output) const;
  bool pads_to_same() const { return auto_pad_ == AutoPad::SameUpper || auto_pad_ == AutoPad::SameLower; }

  bool transposed_ = false;
  AutoPad auto_pad_ = AutoPad::NotSet;
  int64_t groups_ = 1;
  Ints kernel_;
  Ints strides_;
  Ints dilations_;
  Ints pads_;
  Ints output_padding_;
  Ints output_sizes_;
};

}  // namespace whimbrel
