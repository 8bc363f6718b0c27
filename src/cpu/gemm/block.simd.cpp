#include "cpu/gemm/block.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "cpu/activation/activate.h"
#include "cpu/gemm/bfloat16_dot.h"
#include "cpu/gemm/blocking.h"
#include "cpu/simd/halves.h"
#include "cpu/simd/prefetch.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int64_t kTileRows = float_tile_of(kVariant).rows;
constexpr int kTileVectors = tile_vectors_of(kVariant);
constexpr int64_t kPanelWidth = kTileVectors * kLanes;
constexpr int64_t kLineBytes = 64;
constexpr int kUnroll = 4;
constexpr int kStreams = kLanes == 16 ? 6 : 4;  // Enough for three tiles, or one, to cover a panel.

// What the factors hold in the place of a float.
enum class Form {
  Floats,
  Pairs,    // Two bfloat16 numbers, in both.
  Float16,  // Two weights. The left factor is floats.
  BFloat16,
};

template <Form kForm>
constexpr int64_t kWeightsInFloat = kForm == Form::Float16 || kForm == Form::BFloat16 ? 2 : 1;

// Of the weights from number `index` on, which is even.
template <Form kForm>
WHIMBREL_INLINE const float* weights_at(const float* b, int64_t index) {
  return b + (kWeightsInFloat<kForm> == 2 ? index >> 1 : index);
}

template <Form kForm>
WHIMBREL_INLINE Vec load_weights(const float* b, int64_t index) {
  const float* from = weights_at<kForm>(b, index);
  return kForm == Form::Float16 ? load_float16(from) : kForm == Form::BFloat16 ? load_bfloat16(from) : load(from);
}

// A run of tiles down one panel. Bias, residual and output start at the panel's first column.
struct Sweep {
  LeftRows a;
  const float* b;
  int64_t panel_stride;
  // A tile of more than kFewRows rows leaves its 16-bit weights here as floats, for the tiles below it. Where there are
  // none, the step is 0.
  float* widened;
  int64_t widened_step;
  int64_t last_lanes;  // The columns in the last vector.
  const float* bias;
  const float* residual;
  int64_t residual_stride;
  float* out;
  int64_t out_stride;

  SplitActivation split;
  const Activation* activation;
  // The tiles share out the prefetching of the next panel, so that memory and arithmetic overlap.
  Prefetcher<kStreams> prefetcher;
};

// More vectors than a panel has continue in the panels that follow.
template <Form kForm, int kRows, int kVectors>
WHIMBREL_INLINE void multiply_step(Vec (&sums)[kRows][kVectors], const float* const (&a)[kRows], int64_t k,
                                   const float* b, int64_t panel_stride, float* widened) {
  constexpr bool kPairs = kForm == Form::Pairs;
  Vec weights[kVectors];
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    weights[v] = load_weights<kForm>(b + v / kTileVectors * panel_stride, v % kTileVectors * kLanes);
    if constexpr (kWeightsInFloat<kForm> == 2 && kRows > kFewRows) store(widened + v * kLanes, weights[v]);
  }
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vec value = kPairs ? splat_pair(a[r] + k) : splat(a[r][k]);
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      if constexpr (kPairs) {
        accumulate_pairs(sums[r][v], value, weights[v]);
      } else {
        accumulate(sums[r][v], value, weights[v]);
      }
    }
  }
}

// The same on NEON, where a vector of each row holds its values for four steps.
template <Form kForm, int kLane, int kRows, int kVectors>
WHIMBREL_INLINE void multiply_lanes(Vec (&sums)[kRows][kVectors], const Vec (&values)[kRows], const float* b,
                                    int64_t panel_stride) {
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Vec weights = load(b + v / kTileVectors * panel_stride + v % kTileVectors * kLanes);
    WHIMBREL_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if constexpr (kForm == Form::Pairs) {
        accumulate_pair_lane<kLane>(sums[r][v], values[r], weights);
      } else {
        accumulate_lane<kLane>(sums[r][v], values[r], weights);
      }
    }
  }
  if constexpr (kLane + 1 < kUnroll)
    multiply_lanes<kForm, kLane + 1>(sums, values, b + std::min(kVectors, kTileVectors) * kLanes, panel_stride);
}

// Adds the residual, clamps and stores. Called with the constant kLanes, it compiles without the partial-vector checks.
template <int kRows, int kVectors>
WHIMBREL_INLINE void finish_tile(const Sweep& s, int64_t row, int64_t last_lanes, Vec (&sums)[kRows][kVectors]) {
  constexpr int kLast = kVectors - 1;
  if (s.residual != nullptr) {
    const float* residual = s.residual + row * s.residual_stride;
    WHIMBREL_UNROLL
    for (int r = 0; r < kRows; ++r, residual += s.residual_stride) {
      WHIMBREL_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] += load_up_to(residual + v * kLanes, v == kLast ? last_lanes : kLanes);
    }
  }
  if (s.split.clamps) {
    WHIMBREL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = max(splat(s.split.low), sums[i / kVectors][i % kVectors]);
  }
  if (s.split.high != kInfinity) {
    WHIMBREL_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i / kVectors][i % kVectors] = min(splat(s.split.high), sums[i / kVectors][i % kVectors]);
  }
  float* out = s.out + row * s.out_stride;
  const int64_t out_stride = s.out_stride;
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r, out += out_stride) {
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) store_up_to(out + v * kLanes, sums[r][v], v == kLast ? last_lanes : kLanes);
  }
}

// A panel's columns of the output and the residual are too far apart, row to row, for the CPU to foresee.
template <int kRows, int kVectors>
WHIMBREL_INLINE void prefetch_tile(const float* tile, int64_t stride) {
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r, tile += stride) {
    WHIMBREL_UNROLL
    for (int64_t column = 0; column < kVectors * kLanes; column += kLineBytes / 4) __builtin_prefetch(tile + column);
  }
}

template <int kRows>
WHIMBREL_INLINE bool are_all(const float* const* pointers, const float* address) {
  bool same = true;
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r) same = same && pointers[r] == address;
  return same;
}

// kWidth is that of the panel.
template <Form kForm, int kRows, int kVectors, int64_t kWidth = std::min(kVectors, kTileVectors) * kLanes>
void sweep_tiles(Sweep& s, int64_t row, int64_t tiles) {
  constexpr int64_t kStep = kWidth / kWeightsInFloat<kForm>;
  constexpr bool kByLanes = kNeon && kWeightsInFloat<kForm> == 1;
  const int64_t widened_step = kWeightsInFloat<kForm> == 2 ? s.widened_step : 0;
  // Only a widening sweep uses it, and the others have no scratch to point into.
  float unused[kUnroll * kWidth];
  float* widened = kWeightsInFloat<kForm> == 2 ? s.widened : unused;
  const int64_t depth = s.a.depth;
  const int64_t panel_stride = s.panel_stride;
  Prefetcher<kStreams> prefetcher = s.prefetcher;
  float bias[kVectors * kLanes];
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    store(bias + v * kLanes,
          s.bias != nullptr ? load_up_to(s.bias + v * kLanes, v == kVectors - 1 ? s.last_lanes : kLanes) : Vec{});
  }
  for (; tiles > 0; --tiles, row += kRows) {
    prefetch_tile<kRows, kVectors>(s.out + row * s.out_stride, s.out_stride);
    if (s.residual != nullptr) prefetch_tile<kRows, kVectors>(s.residual + row * s.residual_stride, s.residual_stride);
    Vec sums[kRows][kVectors];
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      WHIMBREL_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r][v] = load(bias + v * kLanes);
    }
    const float* b = s.b;
    for (int64_t tap = 0; tap < s.a.taps; ++tap) {
      const float* a[kRows];
      if (s.a.pointers != nullptr) {
        WHIMBREL_UNROLL
        for (int r = 0; r < kRows; ++r) a[r] = s.a.pointers[tap * s.a.tap_stride + row + r] + s.a.offset;
        if (s.a.zeros != nullptr && are_all<kRows>(s.a.pointers + tap * s.a.tap_stride + row, s.a.zeros)) {
          b += depth * kStep;
          continue;
        }
      } else {
        a[0] = s.a.data + tap * s.a.tap_stride + row * s.a.stride;
        WHIMBREL_UNROLL
        for (int r = 1; r < kRows; ++r) a[r] = a[r - 1] + s.a.stride;
      }
      int64_t k = 0;
      for (; k < (depth & -kUnroll); k += kUnroll, b += kUnroll * kStep, widened += kUnroll * widened_step) {
        if constexpr (kWidth == kVectors * kLanes) prefetcher.fetch();
        WHIMBREL_UNROLL
        for (int u = 0; u < kUnroll && !kByLanes; ++u)
          multiply_step<kForm>(sums, a, k + u, b + u * kStep, panel_stride, widened + u * kWidth);
        if constexpr (kByLanes) {
          Vec values[kRows];
          WHIMBREL_UNROLL
          for (int r = 0; r < kRows; ++r) values[r] = load(a[r] + k);
          multiply_lanes<kForm, 0>(sums, values, b, panel_stride);
        }
      }
      for (; k < depth; ++k, b += kStep, widened += widened_step)
        multiply_step<kForm>(sums, a, k, b, panel_stride, widened);
    }
    if (s.last_lanes == kLanes) {
      finish_tile(s, row, kLanes, sums);
    } else {
      finish_tile(s, row, s.last_lanes, sums);
    }
    if (s.split.deferred) {
      float* out = s.out + row * s.out_stride;
      activate_rows(*s.activation, out, out, kRows, (kVectors - 1) * kLanes + s.last_lanes, s.out_stride);
    }
  }
  s.prefetcher = prefetcher;
}

using SweepFunction = void (*)(Sweep&, int64_t, int64_t);

template <Form kForm, int... kIndex>
constexpr std::array<SweepFunction, sizeof...(kIndex)> make_sweeps(std::integer_sequence<int, kIndex...> /*all*/) {
  return {&sweep_tiles<kForm, kIndex / kTileVectors + 1, kIndex % kTileVectors + 1>...};
}

template <Form kForm>
constexpr auto kSweeps = make_sweeps<kForm>(std::make_integer_sequence<int, kTileRows * kTileVectors>{});

// One or two rows take several panels at once: that gives the multiply-add units eight independent sums, and memory
// several streams.
template <Form kForm>
std::pair<SweepFunction, int64_t> sweep_of_few_rows(int64_t rows, int64_t columns) {
  if (rows == 1 && columns >= 4 * kPanelWidth) return {sweep_tiles<kForm, 1, 4 * kTileVectors>, 4 * kPanelWidth};
  if (rows > 2 || columns < 2 * kPanelWidth) return {};
  return {rows == 1 ? sweep_tiles<kForm, 1, 2 * kTileVectors> : sweep_tiles<kForm, 2, 2 * kTileVectors>,
          2 * kPanelWidth};
}

// By their rows, less one.
template <Form kForm>
constexpr std::array<SweepFunction, kTileRows> kWideningSweeps{
    sweep_tiles<kForm, 1, kTileVectors>, sweep_tiles<kForm, 2, kTileVectors>, sweep_tiles<kForm, 3, kTileVectors>,
    sweep_tiles<kForm, 4, kTileVectors>, sweep_tiles<kForm, 5, kTileVectors>, sweep_tiles<kForm, 6, kTileVectors>};

// Takes all rows down one panel, in tiles of nearly equal height: a last one of a row or two would leave the units
// waiting on each other.
template <Form kForm>
void sweep_panel(Sweep& s, int64_t rows, int64_t vectors) {
  constexpr bool kWidens = kWeightsInFloat<kForm> == 2;
  int64_t tiles = divide_up(rows, kTileRows);
  const int64_t height = rows / tiles;
  int64_t taller = rows % tiles;
  int64_t row = 0;
  if constexpr (kWidens) {
    if (vectors == kTileVectors) {
      s.widened_step = tiles > 1 ? kPanelWidth : 0;
      row = height + (taller > 0 ? 1 : 0);
      kWideningSweeps<kForm>[row - 1](s, 0, 1);
      taller -= row - height;
      if (--tiles == 0) return;
    } else {
      for (int64_t i = 0; i < s.a.depth * vectors * kLanes; i += kLanes)
        store(s.widened + i, load_weights<kForm>(s.b, i));
    }
    s.b = s.widened;
  }
  const SweepFunction* sweeps =
      kSweeps < kWidens ? Form::Floats : kForm >.data() + (height - 1) * kTileVectors + vectors - 1;
  if (taller > 0) sweeps[kTileVectors](s, row, taller);
  sweeps[0](s, row + taller * (height + 1), tiles - taller);
}

// One pass over all the panels, for the rows of b from `first_row` on that `a` covers.
template <Form kForm>
void multiply_pass(const Block& block, const LeftRows& a, int64_t first_row, const Epilogue& epilogue, bool last_pass) {
  constexpr int64_t kWeightBytes = sizeof(float) / kWeightsInFloat<kForm>;
  const int64_t depth = a.taps * a.depth;
  const auto panel_at = [&](int64_t column, int64_t row) {
    const int64_t left = block.columns - column;
    const int64_t width = left > 0 ? std::min(kPanelWidth, round_up(left, kLanes)) : kPanelWidth;
    return column * block.panel_depth + row * width;
  };

  Sweep s{};
  s.a = a;
  s.panel_stride = kPanelWidth * block.panel_depth / kWeightsInFloat<kForm>;
  s.widened = static_cast<float*>(block.scratch);
  s.residual_stride = epilogue.residual_stride;
  s.out_stride = block.out_stride;

  s.split = split_activation(epilogue.activation);
  s.activation = &epilogue.activation;
  const int64_t rounds = divide_up(block.rows, kTileRows) * a.taps * (a.depth / kUnroll);
  if (block.upcoming != nullptr) {
    s.prefetcher = {block.upcoming_floats * 4, divide_up(block.columns, kPanelWidth) * rounds};
    s.prefetcher.aim(reinterpret_cast<uintptr_t>(block.upcoming));
  } else {
    s.prefetcher = {depth * kPanelWidth * kWeightBytes, rounds};
  }
  for (int64_t column = 0; column < block.columns;) {
    const int64_t left = block.columns - column;
    s.b = weights_at<kForm>(block.panels, panel_at(column, first_row));
    s.bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr;
    s.residual = epilogue.residual != nullptr ? epilogue.residual + column : nullptr;
    s.out = block.out + column;
    if constexpr (kForm != Form::Pairs && kLanes == kStripColumns) {
      if (block.is_strip) {
        s.b = weights_at<kForm>(block.panels, first_row * kPanelWidth);
        s.last_lanes = kLanes;
        return (block.rows == 1 ? sweep_tiles<kForm, 1, 1, kPanelWidth> : sweep_tiles<kForm, 2, 1, kPanelWidth>)(s, 0,
                                                                                                                 1);
      }
    }
    if (const auto [sweep, taken] = sweep_of_few_rows<kForm>(block.rows, left); sweep != nullptr) {
      s.last_lanes = kLanes;
      sweep(s, 0, 1);
      column += taken;
      continue;
    }
    const int64_t width = std::min(left, kPanelWidth);
    const int64_t vectors = divide_up(width, kLanes);
    s.last_lanes = width - (vectors - 1) * kLanes;
    column += kPanelWidth;
    // What to prefetch: the next panel of this pass, else the first of the next pass, else the panel after this block,
    // which this thread most likely takes next.
    const int64_t next = column < block.columns ? panel_at(column, first_row)
                         : last_pass            ? panel_at(column, block.first_row)
                                                : panel_at(0, first_row + depth);
    if (block.upcoming == nullptr)
      s.prefetcher.aim(reinterpret_cast<uintptr_t>(block.panels) + static_cast<uintptr_t>(next * kWeightBytes));
    sweep_panel<kForm>(s, block.rows, vectors);
  }
}

template <Form kForm>
void multiply_in_passes(const Block& block) {
  if (block.rows == 0 || block.columns == 0) return;
  const LeftRows& whole = block.a;
  const int64_t limit = depth_limit();
  if (whole.taps * whole.depth <= limit)
    return multiply_pass<kForm>(block, whole, block.first_row, block.epilogue, true);

  // A deep product goes in passes of whole taps, or of equal parts of one tap. Later passes add to the output.
  const int64_t taps_step = divide_up(whole.taps, divide_up(whole.taps, std::max<int64_t>(limit / whole.depth, 1)));
  const int64_t depth_step = round_up(divide_up(whole.depth, divide_up(whole.depth, limit)), 16);
  Epilogue epilogue = block.epilogue;
  for (int64_t tap = 0; tap < whole.taps; tap += taps_step) {
    for (int64_t k = 0; k < whole.depth; k += depth_step) {
      LeftRows a = whole;
      a.taps = std::min(taps_step, whole.taps - tap);
      a.depth = std::min(depth_step, whole.depth - k);
      if (a.pointers != nullptr) {
        a.pointers += tap * a.tap_stride;
        a.offset += k;
      } else {
        a.data += tap * a.tap_stride + k;
      }
      const bool last = tap + a.taps == whole.taps && k + a.depth == whole.depth;
      epilogue.activation = last ? block.epilogue.activation : Activation{};
      multiply_pass<kForm>(block, a, block.first_row + tap * whole.depth + k, epilogue, last);
      epilogue = {.residual = block.out, .residual_stride = block.out_stride};
    }
  }
}

}  // namespace

void multiply_block(const Block& block) { multiply_in_passes<Form::Floats>(block); }

void multiply_half_block(const Block& block, ElementType type) {
  type == ElementType::Float16 ? multiply_in_passes<Form::Float16>(block) : multiply_in_passes<Form::BFloat16>(block);
}

void multiply_pairs_on_vectors([[maybe_unused]] const Block& block) {
#if defined(WHIMBREL_SIMD_AVX512) || defined(WHIMBREL_SIMD_WIDE) || defined(WHIMBREL_SIMD_NEON)
  multiply_in_passes<Form::Pairs>(block);
#else
  std::abort();  // The table of kernels does not offer it with this variant.
#endif
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(multiply_block, decltype(multiply_block))

void multiply_block(const Block& block) { WHIMBREL_SIMD_PICK(multiply_block)(block); }

WHIMBREL_SIMD_DECLARE(multiply_half_block, decltype(multiply_half_block))

void multiply_half_block(const Block& block, ElementType type) { WHIMBREL_SIMD_PICK(multiply_half_block)(block, type); }

}  // namespace whimbrel::cpu
#endif
