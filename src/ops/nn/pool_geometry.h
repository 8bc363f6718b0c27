// The attributes of the pooling operators, and the windows that follow from them.
#pragma once

#include "cpu/reduce/pool.h"
#include "ops/operator.h"

namespace whimbrel {

class PoolGeometry {
 public:
  enum class Kind { Max, Average, Norm };

  PoolGeometry(Attributes& attributes, Kind pool_kind, bool channels_last, bool global);

  // Along spatial axis i.
  Dim output_size(Dim input, size_t i) const;
  // For an input of that shape, with automatic padding worked out.
  cpu::PoolAxes axes(const Shape& shape) const;

  Kind kind;
  // The first spatial axis.
  int first_axis;
  bool is_global;
  // Of a Norm.
  double power = 2;
  // Empty if it is global.
  Ints kernel;
  bool counts_padding = false;
  // How MaxPool numbers its indices.
  bool column_major = false;

 private:
  enum class AutoPad { None, SameUpper, SameLower, Valid };

  bool pads_to_same() const { return auto_pad_ == AutoPad::SameUpper || auto_pad_ == AutoPad::SameLower; }
  int64_t extent(size_t i) const { return (kernel[i] - 1) * dilations_[i] + 1; }

  Ints strides_;
  Ints dilations_;
  Ints pads_;
  AutoPad auto_pad_ = AutoPad::None;
  bool ceil_ = false;
};

}  // namespace whimbrel
