// What the operators that move elements have parsed from their attributes.
#pragma once

#include "ops/operator.h"

namespace whimbrel {

// Of Concat, Split and Gather. It may count from the end.
struct AxisSpec {
  int64_t axis;
};

struct TransposeSpec {
  // Empty to reverse the axes.
  Shape permutation;

  Shape order(int rank) const {
    Shape axes = permutation;
    for (int axis = rank - 1; permutation.empty() && axis >= 0; --axis) axes.push_back(axis);
    return axes;
  }
};

struct SliceSpec {
  // A strided view of a dense tensor, in elements.
  struct View {
    int64_t first;
    Shape strides;
  };

  // The elements that this execution selects from input 0.
  View view(const Call& io) const;

  // Only before opset 10, where they are attributes.
  Dims starts;
  Dims ends;
  Dims axes;
};

struct PadSpec {
  enum class Mode { Constant, Reflect, Edge, Wrap };

  // For this execution: the pads before each axis, then those after each.
  Shape pads(const Call& io) const;
  // The constant, as a scalar of the output's type.
  Tensor fill_value(const Call& io) const;

  Mode mode;
  // Only before opset 11, where they are attributes.
  Dims fixed_pads = {};
  float fixed_value = 0;
};

}  // namespace whimbrel
