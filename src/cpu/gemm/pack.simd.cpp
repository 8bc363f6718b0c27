#include <algorithm>
#include <cstring>

#include "cpu/gemm/block.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int64_t kPanelWidth = tile_vectors_of(kVariant) * kLanes;

// One vector's worth of columns, from the source to its place in a panel.
struct Strip {
  const char* source;
  int64_t lanes;
  float* target;
  int64_t width;  // Of the panel.
  Vec scales;
};

WHIMBREL_INLINE Strip strip_at(const Packing& p, int64_t column) {
  const int64_t panel = column / kPanelWidth * kPanelWidth;
  const int64_t width = std::min(kPanelWidth, round_up(p.columns - panel, kLanes));
  const int64_t lanes = std::min(kLanes, p.columns - column);
  Vec scales = splat(p.scale);
  if (p.column_scales != nullptr) scales *= load_up_to(p.column_scales + column, lanes);
  return {static_cast<const char*>(p.source.data) + column * p.source.column_stride * 4, lanes,
          p.panels + panel * p.panel_depth + p.first_row * width + column - panel, width, scales};
}

WHIMBREL_INLINE int64_t target_row(const Packing& p, int64_t row) {
  return p.taps == 1 ? row : row % p.taps * (p.depth / p.taps) + row / p.taps;
}

// Bands of rows go from left to right, so that the source is read as a few sequential streams.
void copy_rows(const Packing& p) {
  constexpr int kStrips = kPanelWidth / kLanes;
  const int64_t band = p.columns <= 256 ? 64 : 8;
  const int64_t row_bytes = p.source.row_stride * 4;
  for (int64_t first = 0; first < p.depth; first += band) {
    const int64_t end = std::min(p.depth, first + band);
    for (int64_t column = 0; column < p.columns; column += kPanelWidth) {
      Strip strips[kStrips] = {};
      WHIMBREL_UNROLL
      for (int i = 0; i < kStrips; ++i) {
        if (column + i * kLanes < p.columns) strips[i] = strip_at(p, column + i * kLanes);
      }
      for (int64_t row = first; row < end; ++row) {
        const int64_t target = target_row(p, row) * strips[0].width;
        WHIMBREL_UNROLL
        for (const Strip& s : strips) {
          if (s.lanes == 0) continue;
          __builtin_prefetch(s.source + (row + 8) * row_bytes, 0, 2);
          store(s.target + target, load_up_to(s.source + row * row_bytes, s.lanes) * s.scales);
        }
      }
    }
  }
}

void transpose_strip(const Packing& p, const Strip& s) {
  const int64_t column_bytes = p.source.column_stride * 4;
  const int64_t channels = p.depth / p.taps;
  int64_t tap = 0;
  int64_t channel = 0;
  for (int64_t row = 0; row < p.depth; row += kLanes) {
    const int64_t rows = std::min(kLanes, p.depth - row);
    Vec square[kLanes];
    WHIMBREL_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      __builtin_prefetch(s.source + (i + kLanes) * column_bytes + row * 4, 0, 2);  // The next strip.
      square[i] = i < s.lanes ? load_up_to(s.source + i * column_bytes + row * 4, rows) : Vec{};
    }
    transpose(square);
    WHIMBREL_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i >= rows) continue;
      store(s.target + (tap * channels + channel) * s.width, square[i] * s.scales);
      if (++tap == p.taps) {
        tap = 0;
        ++channel;
      }
    }
  }
}

WHIMBREL_INLINE float element(const MatrixSource& source, int64_t row, int64_t column) {
  float value = 0;
  const int64_t index = row * source.row_stride + column * source.column_stride;
  std::memcpy(&value, static_cast<const char*>(source.data) + index * 4, sizeof value);
  return value;
}

void gather(const Packing& p) {
  for (int64_t column = 0; column < p.columns; column += kLanes) {
    const Strip s = strip_at(p, column);
    for (int64_t row = 0; row < p.depth; ++row) {
      float* target = s.target + target_row(p, row) * s.width;
      store(target, Vec{});
      for (int64_t lane = 0; lane < s.lanes; ++lane) {
        target[lane] = element(p.source, row, column + lane) * s.scales[lane];
      }
    }
  }
}

}  // namespace

void pack_panels(const Packing& packing) {
  if (packing.depth == 0) return;
  if (packing.source.column_stride == 1) return copy_rows(packing);
  if (packing.source.row_stride != 1) return gather(packing);
  for (int64_t column = 0; column < packing.columns; column += kLanes)
    transpose_strip(packing, strip_at(packing, column));
}

void copy_scaled(const MatrixSource& source, int64_t rows, int64_t columns, float scale, float* out,
                 int64_t out_stride) {
  const auto* data = static_cast<const char*>(source.data);
  if (source.column_stride == 1) {
    const int64_t row_stride = source.row_stride;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        __builtin_prefetch(data + ((row + 8) * row_stride + column) * 4);
        const Vec values = load_up_to(data + (row * row_stride + column) * 4, columns - column);
        store_up_to(out + row * out_stride + column, values * scale, columns - column);
      }
    }
    return;
  }
  // Whole vectors of columns go through the strip packers, with the output as one wide panel.
  const Packing packing{.source = source, .depth = rows};
  int64_t column = 0;
  for (; source.row_stride == 1 && column + kLanes <= columns; column += kLanes) {
    transpose_strip(packing,
                    {data + column * source.column_stride * 4, kLanes, out + column, out_stride, splat(scale)});
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) out[row * out_stride + column] = element(source, row, column) * scale;
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(pack_panels, decltype(pack_panels))

void pack_panels(const Packing& packing) { WHIMBREL_SIMD_PICK(pack_panels)(packing); }

WHIMBREL_SIMD_DECLARE(copy_scaled, decltype(copy_scaled))

void copy_scaled(const MatrixSource& source, int64_t rows, int64_t columns, float scale, float* out,
                 int64_t out_stride) {
  WHIMBREL_SIMD_PICK(copy_scaled)(source, rows, columns, scale, out, out_stride);
}

}  // namespace whimbrel::cpu
#endif
