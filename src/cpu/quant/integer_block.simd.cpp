#include "cpu/quant/integer_block.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "cpu/quant/integer_tiles.h"
#include "cpu/simd/activate.h"

WHIMBREL_SIMD_BEGIN

void quantize_span(const float* values, void* codes, int64_t count, CodeFormat format);

namespace {

constexpr int64_t kLineBytes = 64;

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
        stride_(weights_.spec().out_channels),
        split_(split_activation(product_.epilogue.activation)),
        out_format_{product_.out_scale, product_.out_zero, product_.out_type == ElementType::Int8},
        zeros_by_row_(weights_.dot() == Dot::Bytes && product_.x_zero.size() > 1),
        scales_by_row_(product_.x_scale.size() > 1),
        needs_row_sums_(block.has_weight_zeros && !weights_.is_depthwise()),
        deep_(weights_.depth() > kSafeDepth),
        to_codes_(product_.out_type == ElementType::UInt8 || out_format_.is_signed),
        rescales_to_codes_(to_codes_ && !split_.deferred && !scales_by_row_ && product_.out_scale > 0 &&
                           product_.epilogue.residual == nullptr) {
    for (int64_t r = 0; r < block.rows && needs_row_sums_; ++r)
      row_sums_[r] = sum_of_row(r) - weights_.depth() * zero_in_tile(r);
  }

  void sweep(int64_t column, int64_t columns) {
    first_ = block_.group * weights_.group_columns() + column;
    columns_ = columns;
    vectors_ = divide_up(columns, kLanes);
    load_columns();
    for (int64_t v = 0; v < vectors_; ++v) tile_.excess[v] = weights_.excess(block_.group, column + v * kLanes);
    const int8_t* panel = weights_.panels(block_.group) + column * weights_.padded_depth();
    const int64_t window_offset = weights_.is_depthwise() ? column * activation_bytes(Dot::Words) : 0;
    const int64_t bytes_per_prefetch = 2 * static_cast<int64_t>(weights_.dot()) * kIntegerPanel / (kIntegerVectors / 2);
    tile_.prefetch = reinterpret_cast<uintptr_t>(panel) + kIntegerPanel * weights_.padded_depth();
    tile_.prefetch_step = divide_up(bytes_per_prefetch, divide_up(block_.rows, kTileRows));
    const TileFunction whole = pick_tile(weights_, kTileRows, vectors_);
    for (int64_t row = 0; row < block_.rows; row += kTileRows) {
      const int64_t rows = std::min(kTileRows, block_.rows - row);
      for (int64_t r = 0; r < kTileRows; ++r)
        tile_.windows[r] = block_.windows[row + std::min(r, rows - 1)] + window_offset;
      tile_.panel = panel;
      tile_.runs = block_.runs;
      const int64_t offset = (block_.row + row) * stride_ + first_;
      prefetch_results(offset, rows);
      const TileFunction multiply = rows == kTileRows ? whole : pick_tile(weights_, rows, vectors_);
      if (deep_) {
        multiply_checked(multiply, row, rows);
      } else {
        multiply(tile_);
        if (needs_row_sums_ || zeros_by_row_) correct(row, rows);
      }
      if (columns == kIntegerPanel) {
        finish(row, rows, offset, kIntegerPanel);
      } else {
        finish(row, rows, offset, columns);
      }
    }
  }

 private:
  int32_t zero_in_tile(int64_t row) const {
    return weights_.dot() == Dot::Bytes ? input_format(product_, block_.row + row).unsigned_zero() : 0;
  }

  int64_t sum_of_row(int64_t row) const {
    if constexpr (kVariant != Variant::Portable) {
      if (weights_.dot() == Dot::Bytes) return sum_window<Dot::Bytes>(block_.windows[row], block_.runs);
    }
    return sum_window<Dot::Words>(block_.windows[row], block_.runs);
  }

  template <typename T>
  WHIMBREL_INLINE Vec load_list(std::span<const T> list, int64_t vector, T fallback) const {
    if (list.size() <= 1) return as_float(splat_int(std::bit_cast<int32_t>(entry_of(list, 0, fallback))));
    return load_up_to(list.data() + first_ + vector * kLanes, columns_ - vector * kLanes);
  }

  void load_columns() {
    const float* bias = product_.epilogue.bias;
    const float x_scale = scales_by_row_ ? 1 : entry_of(product_.x_scale, 0, 1.0F);
    for (int64_t v = 0; v < vectors_; ++v) {
      column_sums_[v] = as_int(load_list(weights_.column_sums(), v, 0));
      tile_.weight_zeros[v] = as_int(load_list(product_.w_zero, v, 0)) - weights_.shift();
      integer_bias_[v] = as_int(load_list(product_.integer_bias, v, 0));
      const IntVec correction = wrapping_multiply(column_sums_[v], splat_int(zeros_by_row_ ? 0 : -zero_in_tile(0)));
      tile_.start[v] = deep_ ? IntVec{} : wrapping_add(integer_bias_[v], correction);
      scale_[v] = x_scale * load_list(product_.scale, v, 1.0F);
      bias_[v] = load_list({bias, bias != nullptr ? static_cast<size_t>(stride_) : 0}, v, 0.0F);
      if (!rescales_to_codes_) continue;
      scale_[v] /= product_.out_scale;
      bias_[v] /= product_.out_scale;
    }
    const auto code_bound = [&](float bound) {
      const auto zero = static_cast<float>(out_format_.unsigned_zero());
      return std::clamp(bound / product_.out_scale, -zero, 255 - zero);
    };
    low_ = rescales_to_codes_ ? code_bound(split_.low) : split_.low;
    high_ = rescales_to_codes_ ? code_bound(split_.high) : split_.high;
  }

  // A panel's columns of the output and the residual are too far apart, row to row, for the CPU to foresee.
  WHIMBREL_INLINE void prefetch_results(int64_t offset, int64_t rows) const {
    if (to_codes_) return;
    for (int64_t r = 0; r < rows; ++r, offset += stride_) {
      WHIMBREL_UNROLL
      for (int64_t column = 0; column < kIntegerPanel; column += kLineBytes / 4) {
        __builtin_prefetch(static_cast<const float*>(product_.out) + offset + column);
        if (product_.epilogue.residual != nullptr) __builtin_prefetch(product_.epilogue.residual + offset + column);
      }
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
    int64_t totals[kTileRows][kIntegerPanel] = {};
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

  // Calls body(row, vector, lanes available). A `columns` that the compiler knows leaves no test in the code.
  template <typename Body>
  static WHIMBREL_INLINE void for_each_vector(int64_t rows, int64_t columns, Body body) {
    for (int64_t r = 0; r < rows; ++r) {
      WHIMBREL_UNROLL
      for (int64_t v = 0; v < kIntegerVectors; ++v) {
        if (v * kLanes < columns) body(r, v, columns - v * kLanes);
      }
    }
  }

  WHIMBREL_INLINE void finish(int64_t row, int64_t rows, int64_t offset, int64_t columns) {
    const int64_t stride = stride_;
    const Vec low = splat(low_);
    const Vec high = splat(high_);
    if (product_.out_type == ElementType::Int32) {
      float* out = static_cast<float*>(product_.out) + offset;
      for (int64_t r = 0; r < rows; ++r) std::memcpy(out + r * stride, tile_.sums[r], columns * sizeof(int32_t));
      return;
    }
    if (rescales_to_codes_) {
      uint8_t* out = static_cast<uint8_t*>(product_.out) + offset;
      const CodeFormat format = out_format_;
      return for_each_vector(
          rows, columns, [&](int64_t r, int64_t v, int64_t available) __attribute__((always_inline)) {
            const Vec value = min(max(to_float(tile_.sums[r][v]) * scale_[v] + bias_[v], low), high);
            store_narrow(out + r * stride + v * kLanes, round_to_int(value, format.unsigned_zero()) ^ format.flip(),
                         available);
          });
    }
    float* out = to_codes_ ? floats_ : static_cast<float*>(product_.out) + offset;
    const int64_t out_stride = to_codes_ ? kIntegerPanel : stride;
    const float* residual = product_.epilogue.residual;
    const float* row_scales = scales_by_row_ ? product_.x_scale.data() + block_.row + row : nullptr;
    const bool clamps = split_.clamps;
    for_each_vector(
        rows, columns, [&](int64_t r, int64_t v, int64_t available) __attribute__((always_inline)) {
          // The product is rounded before the sum, as it is in the graph that this stands for.
          Vec value =
              to_float(tile_.sums[r][v]) * (row_scales != nullptr ? scale_[v] * row_scales[r] : scale_[v]) + bias_[v];
          if (residual != nullptr) value += load_up_to(residual + offset + r * stride + v * kLanes, available);
          store_up_to(out + r * out_stride + v * kLanes, clamps ? clamp(value, low, high) : value, available);
        });
    if (split_.deferred) activate_rows(product_.epilogue.activation, out, out, rows, columns, out_stride);
    for (int64_t r = 0; r < rows && to_codes_; ++r)
      quantize_span(out + r * out_stride, static_cast<uint8_t*>(product_.out) + offset + r * stride, columns,
                    out_format_);
  }

  IntegerTile tile_;
  IntVec column_sums_[kIntegerVectors];
  IntVec integer_bias_[kIntegerVectors];
  Vec scale_[kIntegerVectors];
  Vec bias_[kIntegerVectors];
  float floats_[kTileRows * kIntegerPanel];
  int64_t row_sums_[kMostBlockRows];

  const IntegerBlock& block_;
  const IntegerProduct& product_;
  const IntegerWeights& weights_;
  const int64_t stride_;
  const SplitActivation split_;
  const CodeFormat out_format_;
  const bool zeros_by_row_;
  const bool scales_by_row_;
  const bool needs_row_sums_;
  const bool deep_;
  const bool to_codes_;
  const bool rescales_to_codes_;  // The output's scale is folded into the columns'.

  int64_t first_ = 0;  // The panel's first column, of all groups.
  int64_t columns_ = 0;
  int64_t vectors_ = 0;
  float low_ = 0;
  float high_ = 0;
};

}  // namespace

void integer_block(const IntegerBlock& block) {
  PanelSweep sweep(block);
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
