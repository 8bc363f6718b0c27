// What the quantizing operators have parsed from their attributes.
#pragma once

#include "ops/operator.h"

namespace whimbrel {

// Of QuantizeLinear and DequantizeLinear.
struct QuantizeSpec {
  int64_t axis;
  // 0 unless there is a scale for each block along the axis.
  int64_t block_size;
  // The type that QuantizeLinear divides in. Undefined for that of the scale.
  ElementType precision = ElementType::Undefined;
};

struct DynamicQuantizeSpec {
  bool per_row;
  // The output that is the scale, which the zero point follows: 1 after the codes, or 0 if there are none.
  int scale_output;
};

}  // namespace whimbrel
