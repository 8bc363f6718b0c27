#include <algorithm>

#include "base/element_type.h"
#include "base/rounding.h"
#include "cpu/convert/convert.h"
#include "cpu/elementwise/binary.h"
#include "cpu/move/transpose.h"
#include "cpu/reduce/pool.h"

namespace whimbrel::cpu {
namespace {

// Pools [outer, axis.input, inner] to [outer, axis.output, inner].
void pool_axis(BinaryOp op, ElementType type, const PoolAxis& axis, const char* in, char* out, int64_t outer,
               int64_t inner, const Compute& compute) {
  const auto size = static_cast<int64_t>(element_size(type));
  // The positions from here on have had their first tap.
  int64_t started_from = axis.output;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    compute.check_stop_at(tap);
    // The positions at which this tap lies in the input. Both ends fall from tap to tap.
    const int64_t offset = tap * axis.dilation - axis.pad_begin;
    const int64_t first = offset >= 0 ? 0 : divide_up(-offset, axis.stride);
    const int64_t last = offset >= axis.input ? 0 : std::min(axis.output, divide_up(axis.input - offset, axis.stride));
    const auto apply = [&](int64_t begin, int64_t end, bool is_first) {
      if (begin >= end) return;
      Walk walk;
      walk.add_axis(outer, {axis.output * inner, axis.input * inner, axis.output * inner});
      walk.add_axis(end - begin, {inner, axis.stride * inner, inner});
      walk.add_axis(inner, {1, 1, 1});
      const char* from = in + (begin * axis.stride + offset) * inner * size;
      char* to = out + begin * inner * size;
      is_first ? copy_strided(from, to, walk, size, compute) : binary(op, type, from, to, to, walk, compute);
    };
    if (first >= last) continue;
    apply(first, std::min(last, started_from), true);
    apply(std::max(first, started_from), last, false);
    started_from = first;
  }
}

// For each position of one sample's output.
Scratch<double> count_taps(const PoolAxes& axes, bool with_padding, const Compute& compute) {
  Scratch<double> counts = compute.scratch<double>(axes[0].output * axes[1].output * axes[2].output);
  counts[0] = 1;
  int64_t known = 1;
  for (int index = 2; index >= 0; known *= axes[index--].output) {
    for (int64_t position = axes[index].output; position-- > 0;) {
      const PoolAxis::Taps taps = axes[index].taps(position);
      const auto own = static_cast<double>(with_padding ? taps.padded_count : taps.count);
      for (int64_t i = 0; i < known; ++i) counts[position * known + i] = counts[i] * own;
    }
  }
  return counts;
}

}  // namespace

void pool_by_axes(PoolKind kind, const PoolAxes& axes, ElementType type, const void* in, void* out, int64_t samples,
                  int64_t channels, const Compute& compute) {
  const size_t size = element_size(type);
  int64_t outer = samples;
  int64_t inner = axes[0].input * axes[1].input * axes[2].input * channels;
  Scratch<char> source;
  for (const PoolAxis& axis : axes) {
    inner /= axis.input;
    const bool is_last = &axis == &axes.back();
    if (is_last || axis.input > 1 || axis.output > 1) {
      Scratch<char> target = compute.scratch<char>(is_last ? 0 : outer * axis.output * inner * size);
      char* to = is_last ? static_cast<char*>(out) : target.data();
      pool_axis(kind == PoolKind::Max ? BinaryOp::Max : BinaryOp::Add, type, axis, static_cast<const char*>(in), to,
                outer, inner, compute);
      in = to;
      source = std::move(target);
    }
    outer *= axis.output;
  }
  if (kind == PoolKind::Max) return;
  const Scratch<double> counts = count_taps(axes, kind == PoolKind::AverageWithPadding, compute);
  const int64_t positions = outer / samples;
  const Scratch<char> divisors = compute.scratch<char>(positions * size);
  convert(counts.data(), ElementType::Float64, divisors.data(), type, positions, compute);
  Tensor sums = Tensor::view(type, {samples, positions, channels}, out);
  binary(BinaryOp::Div, sums, Tensor::view(type, {positions, 1}, divisors.data()), sums, compute);
}

}  // namespace whimbrel::cpu
