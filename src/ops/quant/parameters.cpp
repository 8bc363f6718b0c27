#include "ops/quant/parameters.h"

#include <algorithm>

#include "cpu/move/walk.h"

namespace whimbrel {

bool may_be_single(const Dims& shape) {
  return std::none_of(shape.begin(), shape.end(), [](Dim size) { return differ(size, 1); });
}

bool may_equal(const Dims& a, const Dims& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](Dim x, Dim y) { return !differ(x, y); });
}

void expect_type(const Inference& io, int index, ElementType type, std::string_view what) {
  if (!io.has_input(index) || io.type(index) == type) return;
  fail(ErrorCode::InvalidModel, "{} has type {}, but must be {}", what, io.type(index), type);
}

void expect_floats(const Inference& io, int index, std::string_view what) {
  if (io.has_input(index) && !is_half(io.type(index))) expect_type(io, index, ElementType::Float32, what);
}

void expect_single(const Inference& io, int index, std::string_view what) {
  if (!io.has_input(index) || may_be_single(io.shape(index))) return;
  fail(ErrorCode::InvalidModel, "{} has shape {}, but must be one value", what, io.shape(index));
}

void expect_single_or(const Inference& io, int index, const Dims& shape, const Dims& other_shape,
                      std::string_view what) {
  if (!io.has_input(index)) return;
  const Dims given = io.shape(index);
  if (may_be_single(given) || may_equal(given, shape) || may_equal(given, other_shape)) return;
  fail(ErrorCode::InvalidModel, "{} has shape {}, but must be one value or have shape {}", what, given, shape);
}

cpu::CodeFormat dynamic_format(const float* values, int64_t count, const Compute& compute) {
  const auto join = [](cpu::Range a, cpu::Range b) {
    return cpu::Range{std::min(a.low, b.low), std::max(a.high, b.high)};
  };
  detail::InlineVector<cpu::Range> ranges(compute.threads(), cpu::Range{});
  compute.parallel_ranges(count, cpu::kStreamGrain, [&](int64_t begin, int64_t end, int worker) {
    ranges[worker] = join(ranges[worker], cpu::find_range(values + begin, end - begin));
  });
  cpu::Range whole;
  for (const cpu::Range& range : ranges) whole = join(whole, range);
  return cpu::format_of_range(whole);
}

void quantize_tensor(const Tensor& values, Tensor& codes, cpu::CodeFormat format, const Compute& compute) {
  compute.parallel_ranges(values.size(), cpu::kStreamGrain, [&](int64_t begin, int64_t end, int) {
    cpu::quantize(values.data<float>() + begin, static_cast<uint8_t*>(codes.raw_data()) + begin, end - begin, format);
  });
}

void dequantize_tensor(const Tensor& codes, Tensor& values, cpu::CodeFormat format, const Compute& compute) {
  compute.parallel_ranges(codes.size(), cpu::kStreamGrain, [&](int64_t begin, int64_t end, int) {
    cpu::dequantize(static_cast<const uint8_t*>(codes.raw_data()) + begin, values.data<float>() + begin, end - begin,
                    format);
  });
}

}  // namespace whimbrel
