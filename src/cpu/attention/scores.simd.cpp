#include "cpu/attention/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/simd/math.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int64_t kFlagRun = 32;

template <int64_t kCount>
WHIMBREL_INLINE bool is_run_of(const uint8_t* flags, bool value) {
  uint64_t words[kCount / 8];
  std::memcpy(words, flags, sizeof words);
  uint64_t different = 0;
  for (const uint64_t word : words) different |= word ^ (value ? 0x0101010101010101 : 0);
  return different == 0;
}

// The position of the first flag that is `wanted`, or `count`. Flags are 0 or, as a rule, 1.
int64_t first_with(const uint8_t* flags, int64_t count, bool wanted) {
  int64_t i = 0;
  while (i + kFlagRun <= count && is_run_of<kFlagRun>(flags + i, !wanted)) i += kFlagRun;
  while (i + 8 <= count && is_run_of<8>(flags + i, !wanted)) i += 8;
  while (i < count && (flags[i] != 0) != wanted) ++i;
  return i;
}

// The position after the last such flag, or 0.
int64_t after_last_with(const uint8_t* flags, int64_t count, bool wanted) {
  while (count >= kFlagRun && is_run_of<kFlagRun>(flags + count - kFlagRun, !wanted)) count -= kFlagRun;
  while (count >= 8 && is_run_of<8>(flags + count - 8, !wanted)) count -= 8;
  while (count > 0 && (flags[count - 1] != 0) != wanted) --count;
  return count;
}

// Applies `keep` and `fill` to `count` scores of one row from `key` on.
void apply_keep(const QueryBlock& block, int64_t row, int64_t key, int64_t count, float* scores) {
  const Attention& p = *block.problem;
  const int64_t step = p.keep.column_stride;
  const uint8_t* keep = p.keep.at(block.batch, block.head, block.first_query + row) + key * step;
  const IntVec invert = splat_int(p.invert_keep ? -1 : 0);
  const Vec fill = splat(p.fill);
  const bool adds = p.adds_fill;
  int64_t i = step == 1 ? first_with(keep, count, p.invert_keep) : 0;
  if (i == count) return;
  i &= -kLanes;
  for (; step == 1 && i + kLanes <= count; i += kLanes) {
    const Vec score = load(scores + i);
    store(scores + i, (load_bytes(keep + i) != 0) != invert ? score : adds ? score + fill : fill);
  }
  for (; i < count; ++i) {
    if ((keep[i * step] != 0) == p.invert_keep) scores[i] = adds ? scores[i] + p.fill : p.fill;
  }
}

void add_mask(const QueryBlock& block, int64_t row, int64_t key, int64_t count, float* scores) {
  const HeadView<const float>& view = block.problem->mask;
  const float* mask = view.at(block.batch, block.head, block.first_query + row) + key * view.column_stride;
  if (view.column_stride != 1) {
    for (int64_t i = 0; i < count; ++i) scores[i] += mask[i * view.column_stride];
    return;
  }
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(scores + i, load(scores + i) + load(mask + i));
  if (i < count) store(scores + i, load(scores + i) + load_partial(mask + i, count - i));
}

WHIMBREL_INLINE void apply_masks(const QueryBlock& block, int64_t row, int64_t key, int64_t count, float* scores) {
  if (block.problem->keep.data != nullptr) apply_keep(block, row, key, count, scores);
  if (block.problem->mask.data != nullptr) add_mask(block, row, key, count, scores);
}

// Sets the scores outside [begin, end) to -inf, up to the end of the vector that holds the last of `count`.
WHIMBREL_INLINE void hide_outside(float* scores, int64_t begin, int64_t end, int64_t count) {
  const Vec hidden = splat(-kInfinity);
  for (int64_t i = 0; i < begin; i += kLanes)
    store(scores + i, first_lanes(std::min(begin - i, kLanes)) ? hidden : load(scores + i));
  for (int64_t i = end & -kLanes; i < count; i += kLanes) {
    store(scores + i, first_lanes(std::max<int64_t>(end - i, 0)) ? load(scores + i) : hidden);
  }
}

WHIMBREL_INLINE float largest_of(const float* scores, int64_t count) {
  Vec even = splat(-kInfinity);
  Vec odd = even;
  int64_t i = 0;
  for (; i + kLanes < count; i += 2 * kLanes) {
    even = max(even, load(scores + i));
    odd = max(odd, load(scores + i + kLanes));
  }
  if (i < count) even = max(even, load(scores + i));
  return reduce_max(max(even, odd));
}

// The usual case in one sweep: `add_mask`, `hide_outside` for the last vector, and `largest_of`.
WHIMBREL_INLINE float add_and_find_largest(float* scores, const float* mask, int64_t count) {
  Vec even = splat(-kInfinity);
  Vec odd = even;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    const Vec first = load(scores + i) + load(mask + i);
    const Vec second = load(scores + i + kLanes) + load(mask + i + kLanes);
    store(scores + i, first);
    store(scores + i + kLanes, second);
    even = max(even, first);
    odd = max(odd, second);
  }
  for (; i < count; i += kLanes) {
    const Vec sum = first_lanes(count - i) ? load(scores + i) + load_up_to(mask + i, count - i) : splat(-kInfinity);
    store(scores + i, sum);
    even = max(even, sum);
  }
  return reduce_max(max(even, odd));
}

WHIMBREL_INLINE float finish_scores(const QueryBlock& block, int64_t row, KeyRange keys, float* scores) {
  const int64_t count = keys.end - keys.begin;
  const float softcap = block.problem->softcap;
  if (softcap > 0) transform(scores, scores, count, [=](Vec s) { return softcap * tanh(s / softcap); });
  const int64_t begin = std::clamp<int64_t>(block.visible[row].begin - keys.begin, 0, count);
  const int64_t end = std::clamp<int64_t>(block.visible[row].end - keys.begin, 0, count);
  const Attention& p = *block.problem;
  if (begin == 0 && end == count && p.keep.data == nullptr && p.mask.data != nullptr && p.mask.column_stride == 1) {
    return add_and_find_largest(scores, p.mask.at(block.batch, block.head, block.first_query + row) + keys.begin,
                                count);
  }
  apply_masks(block, row, keys.begin, count, scores);
  hide_outside(scores, begin, end, count);
  return largest_of(scores, count);
}

// Replaces scores by exp(score - shift), and returns their sum.
WHIMBREL_INLINE float exponentiate(float* scores, int64_t count, Vec shift) {
  Vec sums{};
  int64_t key = 0;
  for (; key + (kLockstep - 1) * kLanes < count; key += kLockstep * kLanes) {
    Lockstep weights;
    WHIMBREL_UNROLL
    for (int i = 0; i < kLockstep; ++i) weights.vectors[i] = load(scores + key + i * kLanes) - shift;
    weights = exp2_bounded(weights * kLog2E);
    WHIMBREL_UNROLL
    for (int i = 0; i < kLockstep; ++i) store(scores + key + i * kLanes, weights.vectors[i]);
    WHIMBREL_UNROLL
    for (int i = 0; i < kLockstep; i += 2) sums += weights.vectors[i] + weights.vectors[i + 1];
  }
  for (; key < count; key += kLanes) {
    const Vec weight = exp2_bounded((load(scores + key) - shift) * kLog2E);
    store(scores + key, weight);
    sums += weight;
  }
  return reduce_sum(sums);
}

void weigh(const QueryBlock& block, KeyRange keys, float* scores, int64_t stride, const RunningSoftmax& running) {
  // A few rows go through each step together: they stay in L1, and one row's reduction overlaps the next row's loop.
  constexpr int64_t kGroup = 4;
  const int64_t count = keys.end - keys.begin;
  for (int64_t first = 0; first < block.rows; first += kGroup) {
    const int64_t end = std::min(block.rows, first + kGroup);
    float tops[kGroup];
    for (int64_t row = first; row < end; ++row)
      tops[row - first] = finish_scores(block, row, keys, scores + row * stride);
    for (int64_t row = first; row < end; ++row) {
      const float before = running.started ? running.largest[row] : -kInfinity;
      const float largest = std::max(before, tops[row - first]);
      const Vec shift = splat(largest == -kInfinity ? 0 : largest);
      float sum = exponentiate(scores + row * stride, count, shift);
      if (running.started) {
        const Vec decay = exp_bounded(before - shift);
        sum += running.sums[row] * decay[0];
        float* values = running.values + row * running.value_stride;
        for (int64_t i = 0; i < running.value_stride; i += kLanes) store(values + i, load(values + i) * decay);
      }
      running.largest[row] = largest;
      running.sums[row] = sum;
    }
  }
}

KeyRange kept_keys(const Attention& p, int64_t batch, int64_t head, int64_t query) {
  const KeyRange visible = p.visible_keys(batch, query);
  const uint8_t* keep = p.keep.at(batch, head, query) + visible.begin;
  const int64_t count = visible.end - visible.begin;
  return {visible.begin + first_with(keep, count, !p.invert_keep),
          visible.begin + after_last_with(keep, count, !p.invert_keep)};
}

KeyRange keys_with_weight(const QueryBlock& block, int64_t row, float bound, float* scratch) {
  const KeyRange visible = block.visible[row];
  const int64_t count = visible.end - visible.begin;
  if (count <= 0) return visible;
  // If the row keeps any key, keys filled with so low a score get zero weight, so the boolean mask alone decides.
  const Attention& p = *block.problem;
  if (p.mask.data == nullptr && p.keep.column_stride == 1 && p.fill < -(2.5F * bound + 128)) {
    const KeyRange kept =
        block.kept != nullptr ? block.kept[row] : kept_keys(p, block.batch, block.head, block.first_query + row);
    if (kept.begin < kept.end) return kept;
  }
  // Every score is within `bound` of what the masks make of a dot product of 0.
  for (int64_t i = 0; i < count; i += kLanes) store(scratch + i, Vec{});
  apply_masks(block, row, visible.begin, count, scratch);
  hide_outside(scratch, 0, count, count);
  const float top = largest_of(scratch, count);
  // exp underflows to zero well before -128; the relative part covers the rounding of the sums.
  const float limit = top - (2.5F * bound + 128 + std::abs(top) * 1e-5F);
  int64_t begin = 0;
  int64_t end = count;
  while (end >= kLanes && !any(~(load(scratch + end - kLanes) < limit))) end -= kLanes;
  while (end > 0 && scratch[end - 1] < limit) --end;
  while (begin + kLanes <= end && !any(~(load(scratch + begin) < limit))) begin += kLanes;
  return {visible.begin + begin, visible.begin + end};
}

// Writes 0 * values, so that a NaN or an infinity among the values still reaches the output.
void weigh_by_zero(const QueryBlock& block, int64_t row, float* sums) {
  const Attention& p = *block.problem;
  std::fill_n(sums, p.value_depth, 0.0F);
  for (int64_t key = block.visible[row].begin; key < block.visible[row].end; ++key) {
    const float* value = p.v.at(block.batch, p.kv_head(block.head), key);
    for (int64_t i = 0; i < p.value_depth; ++i) sums[i] += 0 * value[i * p.v.column_stride];
  }
}

void write_rows(const QueryBlock& block, const RunningSoftmax& running) {
  const Attention& p = *block.problem;
  float* out = p.out.at(block.batch, block.head, block.first_query);
  for (int64_t row = 0; row < block.rows; ++row, out += p.out.row_stride) {
    float* values = running.values + row * running.value_stride;
    const float sum = running.sums[row];
    float factor = 1 / sum;
    if (sum == 0) {
      if (!running.started) std::fill_n(values, p.value_depth, 0.0F);
      factor = p.zero_masked_rows ? 1 : std::numeric_limits<float>::quiet_NaN();
    } else if (std::isnan(sum) && p.zero_nan_rows) {
      weigh_by_zero(block, row, values);
      factor = 1;
    } else if (p.sinks != nullptr) {
      factor = 1 / (sum + std::exp(p.sinks[block.head] - running.largest[row]));
    }
    if (p.out.column_stride == 1) {
      transform(values, out, p.value_depth, [=](Vec value) { return value * factor; });
      continue;
    }
    for (int64_t i = 0; i < p.value_depth; ++i) out[i * p.out.column_stride] = values[i] * factor;
  }
}

float largest_magnitude(const float* values, int64_t count) {
  // As integers, magnitudes keep their order, and NaN is the largest.
  IntVec largest{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const IntVec magnitude = as_int(abs(load(values + i)));
    largest = magnitude > largest ? magnitude : largest;
  }
  return fold_lanes(as_float(largest), [](Vec a, Vec b) { return as_int(a) > as_int(b) ? a : b; })[0];
}

}  // namespace

const ScoreKernels& score_kernels() {
  static constexpr ScoreKernels kKernels{weigh, write_rows, kept_keys, keys_with_weight, largest_magnitude};
  return kKernels;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(score_kernels, decltype(score_kernels))

const ScoreKernels& score_kernels() { return WHIMBREL_SIMD_PICK(score_kernels)(); }

}  // namespace whimbrel::cpu
#endif
