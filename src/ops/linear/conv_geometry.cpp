#include "ops/linear/conv_geometry.h"

#include <algorithm>

namespace whimbrel {
namespace {

constexpr size_t kMostAxes = 3;
// Keeps the kernels' arithmetic on positions far from overflow.
constexpr int64_t kLargestNumber = int64_t{1} << 30;

Ints read_list(Attributes& attributes, const char* name, int64_t least) {
  Ints values = attributes.get<Ints>(name, {});
  for (const int64_t value : values) {
    if (value >= least && value <= kLargestNumber) continue;
    fail(ErrorCode::InvalidModel, "attribute '{}' holds {}, but must be from {} to {}", name, value, least,
         kLargestNumber);
  }
  return values;
}

void expect_length(const Ints& values, const char* name, size_t length) {
  if (values.empty() || values.size() == length) return;
  fail(ErrorCode::InvalidModel, "attribute '{}' has {} values, but the weights' rank needs {}", name, values.size(),
       length);
}

}  // namespace

ConvGeometry::ConvGeometry(Attributes& attributes, bool transposed)
    : transposed_(transposed),
      // Some exporters write an empty string for the default.
      auto_pad_(attributes.find<std::string>("auto_pad") == ""
                    ? AutoPad::NotSet
                    : attributes.choice<AutoPad>("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
      groups_(attributes.get<int64_t>("group", 1)),
      kernel_(read_list(attributes, "kernel_shape", 1)),
      strides_(read_list(attributes, "strides", 1)),
      dilations_(read_list(attributes, "dilations", 1)),
      pads_(read_list(attributes, "pads", 0)) {
  if (groups_ < 1) fail(ErrorCode::InvalidModel, "attribute 'group' is {}, but must be at least 1", groups_);
  if (!transposed) return;
  output_padding_ = read_list(attributes, "output_padding", 0);
  output_sizes_ = read_list(attributes, "output_shape", 0);
}

void ConvGeometry::check_weights(const Dims& weights) const {
  if (weights.size() < 3)
    fail(ErrorCode::InvalidModel, "the weights have shape {}, but must have rank 3 or more", weights);
  const size_t axes = weights.size() - 2;
  if (axes > kMostAxes) fail(ErrorCode::UnsupportedOperator, "{} spatial axes are more than {}", axes, kMostAxes);
  expect_length(kernel_, "kernel_shape", axes);
  expect_length(strides_, "strides", axes);
  expect_length(dilations_, "dilations", axes);
  expect_length(pads_, "pads", 2 * axes);
  expect_length(output_padding_, "output_padding", axes);
  // Older exporters give the whole shape.
  if (output_sizes_.size() != weights.size()) expect_length(output_sizes_, "output_shape", axes);
  for (size_t i = 0; i < axes; ++i) {
    if (weights[2 + i] == 0 || (!kernel_.empty() && differ(weights[2 + i], kernel_[i]))) {
      fail(ErrorCode::InvalidModel, "the weights' shape {} is empty or does not match attribute 'kernel_shape'",
           weights);
    }
  }
  if (weights[0].is_number() &&
      (weights[0].number() % groups_ != 0 || groups_ > std::max<int64_t>(weights[0].number(), 1))) {
    fail(ErrorCode::InvalidModel, "the weights' shape {} does not split into {} groups", weights, groups_);
  }
}

ConvGeometry::Axis ConvGeometry::axis(size_t index, size_t count) const {
  const auto at = [](const Ints& values, size_t position, int64_t fallback) {
    return values.empty() ? fallback : values[position];
  };
  const bool padded = auto_pad_ == AutoPad::NotSet;
  return {.stride = at(strides_, index, 1),
          .dilation = at(dilations_, index, 1),
          .pad_before = padded ? at(pads_, index, 0) : 0,
          .pad_after = padded ? at(pads_, count + index, 0) : 0,
          .output_padding = at(output_padding_, index, 0),
          .wanted_output = at(output_sizes_, output_sizes_.size() - count + index, -1)};
}

Dim ConvGeometry::output_size(const Axis& axis, Dim input, Dim kernel) const {
  if (axis.wanted_output >= 0) return axis.wanted_output;
  if (pads_to_same()) return transposed_ ? input * axis.stride : (input + (axis.stride - 1)) / axis.stride;
  const Dim extent = (kernel - 1) * axis.dilation + 1;
  const int64_t pads = axis.pad_before + axis.pad_after;
  const Dim size = transposed_ ? (input - 1) * axis.stride + axis.output_padding + extent - pads
                               : (input + pads - extent + axis.stride) / axis.stride;
  if (size.is_number() && size.number() <= 0) {
    fail(ErrorCode::InvalidArgument, "an input of size {} is too small for a kernel of extent {} with {} of padding",
         input, extent, pads);
  }
  return size;
}

Dims ConvGeometry::output_shape(const Dims& input, const Dims& weights) const {
  check_weights(weights);
  if (input.size() != weights.size() || differ(input[1], transposed_ ? weights[0] : weights[1] * groups_)) {
    fail(ErrorCode::InvalidArgument, "an input of shape {} does not fit weights of shape {} in {} groups", input,
         weights, groups_);
  }
  Dims output{input[0], output_channels(weights)};
  for (size_t i = 2; i < input.size(); ++i)
    output.push_back(output_size(axis(i - 2, input.size() - 2), input[i], weights[i]));
  return output;
}

int64_t ConvGeometry::pad_before(const Axis& axis, int64_t input, int64_t kernel, int64_t output) const {
  if (axis.wanted_output < 0 && !pads_to_same()) return axis.pad_before;
  const int64_t extent = (kernel - 1) * axis.dilation + 1;
  const int64_t total =
      std::max<int64_t>(0, transposed_ ? (input - 1) * axis.stride + axis.output_padding + extent - output
                                       : (output - 1) * axis.stride + extent - input);
  return auto_pad_ == AutoPad::SameUpper ? total / 2 : total - total / 2;
}

cpu::ConvSpec ConvGeometry::spec(const Shape& weights) const {
  cpu::ConvSpec spec{.in_channels = transposed_ ? weights[0] : weights[1] * groups_,
                     .out_channels = output_channels(to_dims(weights)).number(),
                     .groups = groups_,
                     .transposed = transposed_};
  const size_t axes = weights.size() - 2;
  for (size_t i = 0, slot = kMostAxes - axes; i < axes; ++i, ++slot) {
    spec.kernel[slot] = weights[2 + i];
    spec.strides[slot] = axis(i, axes).stride;
    spec.dilations[slot] = axis(i, axes).dilation;
  }
  return spec;
}

cpu::ConvShape ConvGeometry::sizes(const Shape& input, const Shape& weights, const Shape& output) const {
  cpu::ConvShape shape{.batch = input[0]};
  const size_t axes = weights.size() - 2;
  for (size_t i = 0, slot = kMostAxes - axes; i < axes; ++i, ++slot) {
    shape.input[slot] = input[2 + i];
    shape.output[slot] = output[2 + i];
    shape.pads[slot] = pad_before(axis(i, axes), input[2 + i], weights[2 + i], output[2 + i]);
  }
  return shape;
}

int64_t ConvGeometry::flops(const Shape& input, const Shape& weights, const Shape& output) const {
  Shape positions = transposed_ ? input : output;
  positions[1] = 1;
  return 2 * element_count(positions) * element_count(weights);
}

}  // namespace whimbrel
