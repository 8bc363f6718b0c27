#include "cpu/int8/integer_block.h"

#include <algorithm>

#include "base/fail.h"
#include "cpu/gemm/amx_product.h"
#include "cpu/int8/bounded_tile.h"
#include "cpu/int8/i8mm_tile.h"
#include "cpu/int8/integer_finish.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Takes a block through one panel after another.
//
// With x and w as the tiles see them, the wanted sum is
//   x * w - x_zero * column_sum - w_zero * (row_sum - depth * x_zero),
// and words have their x_zero taken off already. Where the whole cannot overflow, its terms may wrap.
class PanelSweep {
 public:
  explicit PanelSweep(const IntegerBlock& block)
      : block_(block),
        product_(block.product),
        weights_(block.weights),
        finisher_(product_, weights_.spec().out_channels),
        zeros_by_row_(weights_.dot() == Dot::Bytes && product_.x_zero.size() > 1),
        needs_row_sums_(block.has_weight_zeros && !weights_.is_depthwise()),
        deep_(weights_.depth() > kSafeDepth) {
    for (int64_t r = 0; r < block.rows && needs_row_sums_; ++r)
      row_sums_[r] = sum_of_row(r) - weights_.depth() * zero_in_tile(r);
    const int64_t rounds = weights_.padded_depth() / (2 * static_cast<int64_t>(weights_.dot()));
    tile_.prefetcher = {kIntegerPanel * weights_.padded_depth(), divide_up(block.rows, kIntegerTileRows) * rounds};
    measure_block();
  }

  void sweep(int64_t column, int64_t columns) {
    begin_panel(column, columns);
    const int8_t* panel = panels_ + column * padded_depth_;
    const int64_t window_offset = weights_.is_depthwise() ? column * activation_bytes(Dot::Words) : 0;
    tile_.prefetcher.aim(reinterpret_cast<uintptr_t>(panel) + kIntegerPanel * padded_depth_);
    measure_panel(column, panel);
    const TileFunction whole = tile_of(kIntegerTileRows);
    for (int64_t row = 0; row < block_.rows; row += kIntegerTileRows) {
      const int64_t rows = std::min(kIntegerTileRows, block_.rows - row);
      for (int64_t r = 0; r < kIntegerTileRows; ++r)
        tile_.windows[r] = block_.windows[row + std::min(r, rows - 1)] + window_offset;
      tile_.panel = panel;
      tile_.runs = block_.runs;
      tile_.bounds.rows = row_stretches_ + row / kIntegerTileRows * stretches_;
      finisher_.prefetch(block_.row + row, rows);
      const TileFunction multiply = rows == kIntegerTileRows ? whole : tile_of(rows);
      if (deep_) {
        multiply_checked(multiply, row, rows);
      } else {
        multiply(tile_);
        if (needs_row_sums_ || zeros_by_row_) correct(row, rows);
      }
      finisher_.finish(tile_.sums, block_.row + row, rows);
    }
  }

#if defined(WHIMBREL_SIMD_HAS_AMX)
  void sweep_all_on_amx() {
    using Product = AmxProduct<TileDot::Bytes>;
    Product product(block_.amx_scratch, block_.rows, padded_depth_ / 4);
    for (int64_t row = 0; row < block_.rows; ++row) {
      int64_t word = 0;
      for (const DepthRun& run : block_.runs) {
        product.set_left(row, word, block_.windows[row] + run.offset, divide_up(run.length, 4));
        word += divide_up(run.length, 4);
      }
    }
    Product::Sums sums;
    for (int64_t done = 0; done < block_.columns; done += kIntegerPanel) {
      begin_panel(block_.column + done, std::min(kIntegerPanel, block_.columns - done));
      const int8_t* panel = panels_ + (block_.column + done) * padded_depth_;
      product.begin_panel(panel, vectors_, reinterpret_cast<uintptr_t>(panel) + kIntegerPanel * padded_depth_);
      for (int64_t first = 0; first < block_.rows; first += Product::kRows) {
        const int64_t count = std::min(Product::kRows, block_.rows - first);
        finisher_.prefetch(block_.row + first, count);
        product.multiply(first, sums);
        for (int64_t r = 0; r < count; r += kIntegerTileRows)
          finish_sums(sums + r, first + r, std::min(kIntegerTileRows, count - r));
      }
    }
  }
#endif

 private:
  void begin_panel(int64_t column, int64_t columns) {
    finisher_.begin_panel(block_.group * weights_.group_columns() + column, columns);
    columns_ = columns;
    vectors_ = divide_up(columns, kLanes);
    load_columns();
  }

  // For sums that did not begin at the tile's `start`.
  void finish_sums(const IntVec (*sums)[kIntegerVectors], int64_t row, int64_t rows) {
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t v = 0; v < vectors_; ++v) tile_.sums[r][v] = wrapping_add(sums[r][v], tile_.start[v]);
    }
    if (needs_row_sums_ || zeros_by_row_) correct(row, rows);
    finisher_.finish(tile_.sums, block_.row + row, rows);
  }

#if defined(WHIMBREL_SIMD_AVX2)
  void measure_block() {
    if (stretches_ == 0) return;
    tile_.bounds.zero = zero_in_tile(0);
    tile_.bounds.lane_sums = lane_sums_;
    // A zero point takes a pass over the weights, which a few rows do not repay.
    tile_.bounds.may_be_narrow = !zeros_by_row_ && (tile_.bounds.zero == 0 || block_.rows >= kIntegerTileRows);
    measure_rows(block_, tile_.bounds.zero, row_stretches_);
  }

  void measure_panel(int64_t column, const int8_t* panel) {
    if (stretches_ == 0) return;
    tile_.bounds.weights = weights_.stretches(block_.group, column);
    if (tile_.bounds.may_be_narrow && tile_.bounds.zero != 0) sum_lanes(block_.runs, panel, vectors_, lane_sums_);
  }

  TileFunction tile_of(int64_t rows) const {
    return stretches_ > 0 ? pick_bounded_tile(rows, vectors_) : pick_tile(weights_, dot_products_, rows, vectors_);
  }

  IntVec lane_sums_[kMostStretches + 1][kIntegerVectors];
#else
  void measure_block() {}
  void measure_panel(int64_t /*column*/, const int8_t* /*panel*/) {}
  TileFunction tile_of(int64_t rows) const {
#if defined(WHIMBREL_SIMD_NEON)
    if (weights_.dot() == Dot::Bytes && rows > 2 && vectors_ == kIntegerVectors &&
        active_features().has_all({CpuFeature::NeonI8mm}))
      return multiply_i8mm_tile;
#endif
    return pick_tile(weights_, dot_products_, rows, vectors_);
  }
#endif

  int32_t zero_in_tile(int64_t row) const {
    return weights_.dot() == Dot::Bytes ? input_format(product_, block_.row + row).unsigned_zero() - kByteShift : 0;
  }

  int64_t sum_of_row(int64_t row) const {
    if constexpr (kHasByteDot) {
      if (weights_.dot() == Dot::Bytes) return sum_window<Dot::Bytes>(block_.windows[row], block_.runs);
    }
    return sum_window<Dot::Words>(block_.windows[row], block_.runs);
  }

  void load_columns() {
    for (int64_t v = 0; v < vectors_; ++v) {
      column_sums_[v] = as_int(finisher_.load_list(weights_.column_sums(), v, 0));
      tile_.weight_zeros[v] = as_int(finisher_.load_list(product_.w_zero, v, 0)) - weights_.shift();
      integer_bias_[v] = as_int(finisher_.load_list(product_.integer_bias, v, 0));
      const IntVec correction = wrapping_multiply(column_sums_[v], splat_int(zeros_by_row_ ? 0 : -zero_in_tile(0)));
      tile_.start[v] = deep_ ? IntVec{} : wrapping_add(integer_bias_[v], correction);
    }
  }

  void correct(int64_t row, int64_t rows) {
    for (int64_t r = 0; r < rows; ++r) {
      IntVec* sums = tile_.sums[r];
      if (needs_row_sums_) {
        const IntVec factor = splat_int(static_cast<int32_t>(-row_sums_[row + r]));
        for (int64_t v = 0; v < vectors_; ++v)
          sums[v] = wrapping_add(sums[v], wrapping_multiply(tile_.weight_zeros[v], factor));
      }
      if (zeros_by_row_) {
        const IntVec factor = splat_int(-zero_in_tile(row + r));
        for (int64_t v = 0; v < vectors_; ++v)
          sums[v] = wrapping_add(sums[v], wrapping_multiply(column_sums_[v], factor));
      }
    }
  }

  // Sums safe pieces of the depth in 64 bits.
  [[gnu::noinline]] void multiply_checked(TileFunction multiply, int64_t row, int64_t rows) {
    int64_t totals[kIntegerTileRows][kIntegerPanel] = {};
    for (size_t begin = 0, end = 0; begin < block_.runs.size(); begin = end) {
      for (int64_t depth = 0; end < block_.runs.size() && depth + block_.runs[end].length <= kSafeDepth; ++end)
        depth += block_.runs[end].length;
      tile_.runs = block_.runs.subspan(begin, end - begin);
      tile_.panel = multiply(tile_);
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0; c < columns_; ++c) totals[r][c] += tile_.sums[r][c / kLanes][c % kLanes];
      }
    }
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t c = 0; c < columns_; ++c) {
        const int64_t v = c / kLanes;
        const int64_t lane = c % kLanes;
        const int64_t total = totals[r][c] - int64_t{zero_in_tile(row + r)} * column_sums_[v][lane] -
                              (needs_row_sums_ ? tile_.weight_zeros[v][lane] * row_sums_[row + r] : 0);
        if (total < INT32_MIN || total > INT32_MAX) {
          fail(ErrorCode::InvalidArgument, "a sum of {} integer products is {}, which overflows int32",
               weights_.depth(), total);
        }
        tile_.sums[r][v][lane] = static_cast<int32_t>(total + integer_bias_[v][lane]);
      }
    }
  }

  IntegerTile tile_;
  IntVec column_sums_[kIntegerVectors];
  IntVec integer_bias_[kIntegerVectors];
  int64_t row_sums_[kMostBlockRows];
  RowStretch row_stretches_[kVariant == Variant::Avx2 ? kMostBlockStretches : 1];

  const IntegerBlock& block_;
  const IntegerProduct& product_;
  const IntegerWeights& weights_;
  PanelFinisher finisher_;
  const bool zeros_by_row_;
  const bool needs_row_sums_;
  const bool deep_;
  const int8_t* const panels_ = weights_.panels(block_.group);
  const int64_t padded_depth_ = weights_.padded_depth();
  const int64_t stretches_ = weights_.stretch_count();
  const bool dot_products_ = has_dot_products();

  int64_t columns_ = 0;
  int64_t vectors_ = 0;
};

}  // namespace

void integer_block(const IntegerBlock& block) {
  PanelSweep sweep(block);
#if defined(WHIMBREL_SIMD_HAS_AMX)
  if (block.amx_scratch != nullptr) return sweep.sweep_all_on_amx();
#endif
  for (int64_t done = 0; done < block.columns; done += kIntegerPanel)
    sweep.sweep(block.column + done, std::min(kIntegerPanel, block.columns - done));
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(integer_block, decltype(multiply_integer_block))

void multiply_integer_block(const IntegerBlock& block) { WHIMBREL_SIMD_PICK(integer_block)(block); }

}  // namespace whimbrel::cpu
#endif
