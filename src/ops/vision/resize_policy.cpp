#include "ops/vision/resize_policy.h"

#include <algorithm>
#include <cmath>

#include "cpu/convert/convert.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"
#include "ops/vision/listed_axes.h"

namespace whimbrel {
namespace {

using Factors = detail::InlineVector<double>;

// The tables hold positions as int32.
constexpr int64_t kLongestAxis = INT32_MAX;

Factors factors_of(const Tensor& tensor) {
  if (!is_floating(tensor.type()))
    fail(ErrorCode::InvalidModel, "scales and regions must be floats, but have type {}", tensor.type());
  Factors values(tensor.size());
  cpu::convert_serially(tensor.raw_data(), tensor.type(), values.data(), ElementType::Float64, tensor.size());
  return values;
}

int64_t checked_length(double length) {
  if (!(length <= kLongestAxis)) fail(ErrorCode::LimitExceeded, "a resized axis of {} elements is too long", length);
  return static_cast<int64_t>(length);
}

Dim scaled_size(Dim size, double scale) {
  if (!(scale > 0 && scale <= kLongestAxis)) fail(ErrorCode::InvalidArgument, "the scale {} is out of range", scale);
  if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  if (!size.is_number()) return Dim::unknown();
  // In float32, so that 10 * 0.7 is 7 although the stored scale is a little less.
  return checked_length(static_cast<float>(size.number()) * static_cast<float>(scale));
}

}  // namespace

ResizePolicy::ResizePolicy(Attributes& attributes)
    : filter(attributes), scales_input_(attributes.opset() < 11 ? 1 : 2) {
  const int opset = attributes.opset();
  if (opset < 7) {
    fixed_scales_ = {1, 1, attributes.require<float>("height_scale"), attributes.require<float>("width_scale")};
  } else if (opset < 9) {
    for (const float scale : attributes.require<Floats>("scales")) fixed_scales_.push_back(scale);
  }
  if (opset >= 11) extrapolation = attributes.get("extrapolation_value", 0.0F);
  if (opset < 18) return;
  axes_ = attributes.get<Ints>("axes", {});
  aspect_ratio_ = attributes.choice<AspectRatio>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
}

void ResizePolicy::infer(Inference& io) const {
  io.set_type(0, io.type(0));
  const Dims in = io.shape(0);
  const Shape axes = listed_axes(axes_, static_cast<int64_t>(in.size()));
  Dims out = in;
  for (const int64_t axis : axes) out[axis] = Dim::unknown();
  io.set_shape(0, out);

  const bool by_sizes = io.has_input(kSizes) && product(io.shape(kSizes)) != 0;
  const Factors scales = !fixed_scales_.empty()        ? fixed_scales_
                         : io.has_input(scales_input_) ? factors_of(io.tensor(scales_input_))
                                                       : Factors();
  if (!scales.empty() || !by_sizes) {
    if (by_sizes && all_numbers(io.shape(kSizes)))
      fail(ErrorCode::InvalidArgument, "it takes scales or sizes, but has both");
    expect_count(scales.size(), axes.size(), "'scales'");
    for (size_t i = 0; i < axes.size(); ++i) out[axes[i]] = scaled_size(in[axes[i]], scales[i]);
  } else {
    const Dims sizes = sizes_input(io, kSizes);
    expect_count(sizes.size(), axes.size(), "'sizes'");
    for (size_t i = 0; i < axes.size(); ++i) out[axes[i]] = checked_size(sizes[i]);
    if (aspect_ratio_ != AspectRatio::Stretch) {
      const double scale = common_scale(to_shape(in), to_shape(sizes), axes);
      for (const int64_t axis : axes)
        out[axis] = checked_length(std::round(scale * static_cast<double>(in[axis].number())));
    }
  }
  io.set_shape(0, out);
}

double ResizePolicy::common_scale(const Shape& in, const Shape& sizes, const Shape& axes) const {
  std::optional<double> scale;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (in[axes[i]] == 0) continue;
    const double ratio = static_cast<double>(sizes[i]) / static_cast<double>(in[axes[i]]);
    if (!scale || (aspect_ratio_ == AspectRatio::NotLarger ? ratio < *scale : ratio > *scale)) scale = ratio;
  }
  return scale.value_or(1);
}

ResizedAxes ResizePolicy::axes(const Call& io) const {
  const Shape& in = io.input(0).shape();
  const Shape out = io.output_shape(0);
  const Shape listed = listed_axes(axes_, static_cast<int64_t>(in.size()));
  const bool by_sizes = io.has_input(kSizes) && io.input(kSizes).size() > 0;
  Factors scales = fixed_scales_;
  if (by_sizes && aspect_ratio_ != AspectRatio::Stretch) {
    scales.resize(listed.size(), common_scale(in, io.input_ints(kSizes), listed));
  } else if (by_sizes) {
    for (const int64_t axis : listed) scales.push_back(static_cast<double>(out[axis]) / static_cast<double>(in[axis]));
  } else if (io.has_input(scales_input_)) {
    scales = factors_of(io.input(scales_input_));
  }
  const Factors region = filter.crops() && io.has_input(kRegion) ? factors_of(io.input(kRegion)) : Factors();
  if (!region.empty()) expect_count(region.size(), 2 * listed.size(), "'roi'");

  ResizedAxes axes;
  for (size_t axis = 0; axis < in.size(); ++axis) axes.push_back({in[axis], out[axis]});
  for (size_t i = 0; i < listed.size(); ++i) {
    ResizedAxis& axis = axes[listed[i]];
    axis.scale = scales[i];
    if (!region.empty()) axis = {axis.in, axis.out, axis.scale, region[i], region[listed.size() + i]};
    if (axis.changes()) checked_length(static_cast<double>(std::max(axis.in, axis.out)));
  }
  return axes;
}

}  // namespace whimbrel
