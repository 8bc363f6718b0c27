// The attributes of Resize and Upsample, and the sizes and scales that follow from them.
#pragma once

#include "ops/operator.h"
#include "ops/vision/resize_filter.h"

namespace whimbrel {

using ResizedAxes = detail::InlineVector<ResizedAxis>;

class ResizePolicy {
 public:
  explicit ResizePolicy(Attributes& attributes);

  // The operator's shape rule.
  void infer(Inference& io) const;
  // What this execution does to each axis of input 0.
  ResizedAxes axes(const Call& io) const;

  ResizeFilter filter;
  // For positions outside a cropped input.
  float extrapolation = 0;

 private:
  enum class AspectRatio { Stretch, NotLarger, NotSmaller };
  static constexpr int kRegion = 1;
  static constexpr int kSizes = 3;

  double common_scale(const Shape& in, const Shape& sizes, const Shape& axes) const;

  int scales_input_;
  detail::InlineVector<double> fixed_scales_;
  Ints axes_;
  AspectRatio aspect_ratio_ = AspectRatio::Stretch;
};

}  // namespace whimbrel
