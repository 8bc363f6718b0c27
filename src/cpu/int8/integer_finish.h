// Takes the exact sums of a tile to the output: as they are, as floats through the epilogue, or as codes.
#pragma once

#include <algorithm>
#include <bit>

#include "cpu/activation/activate.h"
#include "cpu/int8/code_writer.h"
#include "cpu/int8/integer_tiles.h"

WHIMBREL_SIMD_BEGIN

void quantize_span(const float* values, void* codes, int64_t count, CodeFormat format);

class PanelFinisher {
 public:
  using Sums = IntVec[kIntegerTileRows][kIntegerVectors];

  // The rows of a tile lie `row_step` rows of the output apart.
  PanelFinisher(const IntegerProduct& product, int64_t out_channels, int64_t row_step = 1)
      : product_(product),
        out_channels_(out_channels),
        stride_(out_channels * row_step),
        split_(split_activation(product.epilogue.activation)),
        out_format_{product.out_scale, product.out_zero, product.out_type == ElementType::Int8},
        scales_by_row_(product.x_scale.size() > 1),
        to_codes_(product.out_type == ElementType::UInt8 || out_format_.is_signed),
        rescales_to_codes_(to_codes_ && !split_.deferred && !scales_by_row_ && product.out_scale > 0 &&
                           product.epilogue.residual == nullptr) {
    const auto code_bound = [&](float bound) {
      const auto zero = static_cast<float>(out_format_.unsigned_zero());
      return std::clamp(bound / product.out_scale, -zero, 255 - zero);
    };
    low_ = rescales_to_codes_ ? code_bound(split_.low) : split_.low;
    high_ = rescales_to_codes_ ? code_bound(split_.high) : split_.high;
  }

  // `first` counts the columns of all groups.
  void begin_panel(int64_t first, int64_t columns) {
    first_ = first;
    columns_ = columns;
    const float* bias = product_.epilogue.bias;
    const float x_scale = scales_by_row_ ? 1 : entry_of(product_.x_scale, 0, 1.0F);
    for (int64_t v = 0; v * kLanes < columns; ++v) {
      scale_[v] = x_scale * load_list(product_.scale, v, 1.0F);
      bias_[v] = load_list({bias, bias != nullptr ? static_cast<size_t>(out_channels_) : 0}, v, 0.0F);
      if (!rescales_to_codes_) continue;
      scale_[v] /= product_.out_scale;
      bias_[v] /= product_.out_scale;
    }
  }

  // One vector of the panel's part of a list.
  template <typename T>
  WHIMBREL_INLINE Vec load_list(std::span<const T> list, int64_t vector, T fallback) const {
    if (list.size() <= 1) return as_float(splat_int(std::bit_cast<int32_t>(entry_of(list, 0, fallback))));
    return load_up_to(list.data() + first_ + vector * kLanes, columns_ - vector * kLanes);
  }

  // A panel's columns of the output and the residual are too far apart, row to row, for the CPU to foresee.
  WHIMBREL_INLINE void prefetch(int64_t row, int64_t rows) const {
    for (int64_t r = 0, offset = offset_of(row); r < rows; ++r, offset += stride_) {
      if (to_codes_) {
        __builtin_prefetch(static_cast<const uint8_t*>(product_.out) + offset);
        continue;
      }
      WHIMBREL_UNROLL
      for (int64_t column = 0; column < kIntegerPanel; column += kLineBytes / 4) {
        __builtin_prefetch(static_cast<const float*>(product_.out) + offset + column);
        if (product_.epilogue.residual != nullptr) __builtin_prefetch(product_.epilogue.residual + offset + column);
      }
    }
  }

  WHIMBREL_INLINE void finish(const Sums& sums, int64_t row, int64_t rows) {
    if (columns_ == kIntegerPanel) {
      store_rows(sums, row, rows, kIntegerPanel);
    } else {
      store_rows(sums, row, rows, columns_);
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;

  int64_t offset_of(int64_t row) const { return row * out_channels_ + first_; }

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

  WHIMBREL_INLINE void store_rows(const Sums& sums, int64_t row, int64_t rows, int64_t columns) {
    const int64_t offset = offset_of(row);
    const int64_t stride = stride_;
    const Vec low = splat(low_);
    const Vec high = splat(high_);
    if (product_.out_type == ElementType::Int32) {
      float* out = static_cast<float*>(product_.out) + offset;
      for (int64_t r = 0; r < rows; ++r) std::memcpy(out + r * stride, sums[r], columns * sizeof(int32_t));
      return;
    }
    if (rescales_to_codes_) {
      uint8_t* out = static_cast<uint8_t*>(product_.out) + offset;
      const CodeWriter writer(out_format_, low_, high_);
      for (int64_t r = 0; r < rows; ++r) {
        writer.write_all(
            out + r * stride, columns, [&](int64_t column, int64_t /*available*/) __attribute__((always_inline)) {
              const int64_t v = column / kLanes;
              return to_float(sums[r][v]) * scale_[v] + bias_[v];
            });
      }
      return;
    }
    float* out = to_codes_ ? floats_ : static_cast<float*>(product_.out) + offset;
    const int64_t out_stride = to_codes_ ? kIntegerPanel : stride;
    const float* residual = product_.epilogue.residual;
    const float* row_scales = scales_by_row_ ? product_.x_scale.data() + row : nullptr;
    const bool clamps = split_.clamps;
    for_each_vector(
        rows, columns, [&](int64_t r, int64_t v, int64_t available) __attribute__((always_inline)) {
          // The product is rounded before the sum, as it is in the graph that this stands for.
          Vec value = to_float(sums[r][v]) * (row_scales != nullptr ? scale_[v] * row_scales[r] : scale_[v]) + bias_[v];
          if (residual != nullptr) value += load_up_to(residual + offset + r * stride + v * kLanes, available);
          store_up_to(out + r * out_stride + v * kLanes, clamps ? clamp(value, low, high) : value, available);
        });
    if (split_.deferred) activate_rows(product_.epilogue.activation, out, out, rows, columns, out_stride);
    for (int64_t r = 0; r < rows && to_codes_; ++r)
      quantize_span(out + r * out_stride, static_cast<uint8_t*>(product_.out) + offset + r * stride, columns,
                    out_format_);
  }

  Vec scale_[kIntegerVectors];
  Vec bias_[kIntegerVectors];
  float floats_[kIntegerTileRows * kIntegerPanel];

  const IntegerProduct& product_;
  const int64_t out_channels_;
  const int64_t stride_;
  const SplitActivation split_;
  const CodeFormat out_format_;
  const bool scales_by_row_;
  const bool to_codes_;
  const bool rescales_to_codes_;  // The output's scale is folded into the columns'.
  float low_ = 0;
  float high_ = 0;
  int64_t first_ = 0;
  int64_t columns_ = 0;
};

WHIMBREL_SIMD_END
