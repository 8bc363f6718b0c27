#include "cpu/reduce/reduce.h"

#include <algorithm>

#include "cpu/move/walk.h"
#include "cpu/simd/sums.h"

WHIMBREL_SIMD_BEGIN
namespace {

template <Reduction kKind>
struct Reducer {
  static constexpr bool kSums = kKind <= Reduction::SumOfSquares;
  static constexpr float kIdentity = kSums                         ? 0
                                     : kKind == Reduction::Product ? 1
                                     : kKind == Reduction::Max     ? -kInfinity
                                                                   : kInfinity;

  static WHIMBREL_INLINE Vec term(Vec x) {
    return kKind == Reduction::SumOfMagnitudes ? abs(x) : kKind == Reduction::SumOfSquares ? x * x : x;
  }

  static WHIMBREL_INLINE Vec combine(Vec a, Vec b) {
    if constexpr (kKind == Reduction::Max) return max_or_nan(a, b);
    if constexpr (kKind == Reduction::Min) return min_or_nan(a, b);
    return kSums ? a + b : a * b;
  }

  static float row(const float* in, int64_t length) {
    if constexpr (kSums) return static_cast<float>(sum_row(in, length, [](Vec x, int64_t) { return term(x); }));
    return fold_row(in, length, kIdentity, [](Vec a, Vec b) { return combine(a, b); });
  }

  // kVectors vectors of columns, the last of which has `last` lanes.
  template <int kVectors>
  static WHIMBREL_INLINE void strip(const float* in, float* out, int64_t length, int64_t stride, int64_t last,
                                    float divisor) {
    Vec totals[kVectors];
    for (Vec& total : totals) total = splat(kIdentity);
    for (int64_t start = 0; start < length; start += kRunLength) {
      Vec runs[kVectors];
      WHIMBREL_UNROLL
      for (Vec& run : runs) run = splat(kIdentity);
      for (int64_t i = start; i < length && i < start + kRunLength; ++i) {
        WHIMBREL_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          runs[j] = combine(runs[j], term(load_up_to(in + i * stride + j * kLanes, last)));
        }
      }
      WHIMBREL_UNROLL
      for (int j = 0; j < kVectors; ++j) totals[j] = combine(totals[j], runs[j]);
    }
    for (int j = 0; j < kVectors; ++j) store_up_to(out + j * kLanes, totals[j] / divisor, last);
  }

  static void block(const float* in, float* out, const WalkBlock& block, int64_t length, int64_t inner, float divisor) {
    const int64_t count = block.columns.size;
    for (int64_t r = 0; r < block.rows.size; ++r) {
      float* to = out + block.row_start(0, r);
      const float* from = in + block.row_start(1, r);
      int64_t i = 0;
      for (; inner == 1 && i < count; ++i) to[i] = row(from + i * length, length) / divisor;
      for (; i + 4 * kLanes <= count; i += 4 * kLanes) strip<4>(from + i, to + i, length, inner, kLanes, divisor);
      for (; i < count; i += kLanes) strip<1>(from + i, to + i, length, inner, count - i, divisor);
    }
  }
};

}  // namespace

void reduce_block(Reduction kind, const float* in, float* out, const WalkBlock& block, int64_t length, int64_t inner,
                  float divisor) {
  using enum Reduction;
  constexpr decltype(&Reducer<Sum>::block) kKernels[] = {Reducer<Sum>::block,          Reducer<SumOfMagnitudes>::block,
                                                         Reducer<SumOfSquares>::block, Reducer<Product>::block,
                                                         Reducer<Max>::block,          Reducer<Min>::block};
  kKernels[static_cast<int>(kind)](in, out, block, length, inner, divisor);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(reduce_block, void(Reduction, const float*, float*, const WalkBlock&, int64_t, int64_t, float))

void reduce(Reduction kind, const float* in, float* out, int64_t outer, int64_t length, int64_t inner, float divisor,
            const Compute& compute) {
  const auto kernel = WHIMBREL_SIMD_PICK(reduce_block);
  // A long axis is folded in pieces that stay in the cache, which also gives threads work when there are few results.
  const int64_t piece = std::max<int64_t>(rows_per_grain(inner, 2 * kStreamGrain), 64);
  if (length > 2 * piece && outer * inner < 16 * kStreamGrain) {
    const int64_t pieces = (length + piece - 1) / piece;
    const Scratch<float> parts = compute.scratch<float>(outer * pieces * inner);
    compute.parallel_for(outer * pieces, [&](int64_t index, int) {
      const int64_t first = index % pieces * piece;
      kernel(kind, in + (index / pieces * length + first) * inner, parts.data() + index * inner, {{}, {}, {inner}},
             std::min(piece, length - first), inner, 1);
    });
    const Reduction rest = kind <= Reduction::SumOfSquares ? Reduction::Sum : kind;
    return reduce(rest, parts.data(), out, outer, pieces, inner, divisor, compute);
  }
  Walk walk;
  walk.add_axis(outer, {inner, length * inner});
  walk.add_axis(inner, {1, 1});
  // Columns are shared out in whole strips.
  const int64_t grain = inner == 1 ? rows_per_grain(length) : 64 * rows_per_grain(64 * length);
  walk.for_each_block(
      compute, [&](const WalkBlock& block) { kernel(kind, in, out, block, length, inner, divisor); }, grain);
}

}  // namespace whimbrel::cpu
#endif
