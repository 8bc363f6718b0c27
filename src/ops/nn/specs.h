// What softmax and the normalizations have parsed from their attributes.
#pragma once

#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {

struct SoftmaxSpec {
  // Before opset 13, all dimensions from the axis on count as one.
  bool flattens;
  int64_t axis;

  // A tensor of that shape, around the elements that are normalised together.
  AxisSplit split(const Shape& shape) const {
    const AxisSplit parts = split_at(shape, attribute_axis(axis, std::ssize(shape)));
    return flattens ? AxisSplit{parts.outer, parts.length * parts.inner, 1} : parts;
  }
};

struct LayerNormSpec {
  int64_t axis;
  float epsilon;
  // False for RMSNormalization.
  bool center;
};

struct GroupNormSpec {
  float epsilon;
  // 0 where each channel is a group.
  int64_t groups = 0;
};

struct BatchNormSpec {
  float epsilon;
  bool spatial;
  bool training;
};

}  // namespace whimbrel
