#include "ops/nn/pool_geometry.h"

#include <algorithm>

namespace whimbrel {

PoolGeometry::PoolGeometry(Attributes& attributes, Kind pool_kind, bool channels_last, bool global)
    : kind(pool_kind), first_axis(channels_last ? 1 : 2), is_global(global) {
  if (kind == Kind::Norm) {
    power = attributes.opset() < 2 ? attributes.get("p", 2.0F) : static_cast<double>(attributes.get<int64_t>("p", 2));
  }
  if (global) return;
  kernel = attributes.require<Ints>("kernel_shape");
  const size_t rank = kernel.size();
  if (rank < 1 || rank > 3) fail(ErrorCode::UnsupportedOperator, "pooling over {} axes is not supported", rank);
  const auto list = [&](const char* name, size_t count, int64_t least) {
    Ints values = attributes.get(name, Ints());
    if (values.empty()) values.assign(count, least);
    const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
    if (values.size() != count || !std::all_of(values.begin(), values.end(), fits)) {
      fail(ErrorCode::InvalidModel, "attribute '{}' is {}, but must be {} numbers from {} to {}", name,
           Shape(values.begin(), values.end()), count, least, INT32_MAX);
    }
    return values;
  };
  kernel = list("kernel_shape", rank, 1);
  strides_ = list("strides", rank, 1);
  dilations_ = list("dilations", rank, 1);
  pads_ = list("pads", 2 * rank, 0);
  auto_pad_ = attributes.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (auto_pad_ != AutoPad::None) pads_.assign(2 * rank, 0);
  ceil_ = attributes.get("ceil_mode", false);
  counts_padding = kind == Kind::Average && attributes.get("count_include_pad", false);
  column_major = kind == Kind::Max && attributes.get("storage_order", false);
}

Dim PoolGeometry::output_size(Dim input, size_t i) const {
  const int64_t stride = strides_[i];
  if (pads_to_same()) return (input + (stride - 1)) / stride;
  const Dim room = input + (pads_[i] + pads_[i + kernel.size()] - extent(i));
  // As in ONNX Runtime, a window that passes the end by less than a stride still gives a result.
  if (!input.is_number())
    return ceil_ || (stride > 1 && !never_negative(room)) ? Dim::unknown() : (room + stride) / stride;
  if (room.number() < 0 && room.number() > -stride && input != 0) return 1;
  const int64_t reach = (room + (ceil_ ? 2 * stride - 1 : stride)).number();
  if (reach < 0) fail(ErrorCode::InvalidArgument, "a window of {} does not fit a size of {}", extent(i), input);
  const int64_t count = reach / stride;
  // A window that would start in the padding at the end is left out.
  return ceil_ && count > 0 && (count - 1) * stride >= input.number() + pads_[i] ? count - 1 : count;
}

cpu::PoolAxes PoolGeometry::axes(const Shape& shape) const {
  cpu::PoolAxes axes;
  if (is_global) axes[2].input = axes[2].kernel = element_count({shape.begin() + 2, shape.end()});
  for (size_t i = 0, rank = kernel.size(); i < rank; ++i) {
    const int64_t input = shape[first_axis + i];
    cpu::PoolAxis& axis = axes[3 - rank + i];
    axis = {input, output_size(input, i).number(), kernel[i], strides_[i], dilations_[i], pads_[i], pads_[i + rank]};
    if (!pads_to_same()) continue;
    const int64_t total = std::max<int64_t>((axis.output - 1) * axis.stride + extent(i) - input, 0);
    axis.pad_begin = auto_pad_ == AutoPad::SameUpper ? total / 2 : total - total / 2;
    axis.pad_end = total - axis.pad_begin;
  }
  return axes;
}

}  // namespace whimbrel
