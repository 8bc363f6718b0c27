// The matrix product, written once over the element type and over the term that is summed.
#include <algorithm>
#include <type_traits>

#include "base/rounding.h"
#include "base/vectorize.h"
#include "cpu/move/walk.h"
#include "cpu/plain/plain.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

template <class T, bool kDistances>
class Multiplier {
 public:
  explicit Multiplier(const PlainProduct& product)
      : a_{static_cast<const T*>(product.a.data), product.a.row_stride, product.a.column_stride},
        b_{static_cast<const T*>(product.b.data), product.b.row_stride, product.b.column_stride},
        out_(static_cast<T*>(product.out)),
        rows_(product.rows),
        columns_(product.columns),
        depth_(product.depth) {}

  // The method depends on the sizes alone, and so does the order of each sum.
  void run(const Compute& compute) const {
    constexpr int64_t kBlockRows = 16 * kRows;
    const bool is_thin = rows_ < 4 || columns_ < 4 || depth_ == 0;
    const int64_t width = is_thin ? 256 : kColumns;
    const int64_t strips = divide_up(columns_, width);
    const int64_t grain =
        rows_per_grain(std::min(rows_, kBlockRows) * std::min(columns_, width) * depth_, 8 * kStreamGrain);
    compute.parallel_ranges(divide_up(rows_, kBlockRows) * strips, grain, [&](int64_t task, int64_t end, int) {
      for (; task < end; ++task) {
        const int64_t row = task / strips * kBlockRows;
        const int64_t column = task % strips * width;
        const Block block{row, std::min(kBlockRows, rows_ - row), column, std::min(width, columns_ - column)};
        if (!is_thin) {
          by_tiles(block);
        } else if (b_.column_stride == 1 && columns_ >= 4) {
          by_rows(block);
        } else {
          by_elements(block);
        }
      }
    });
  }

 private:
  using Lanes [[gnu::vector_size(sizeof(Vec))]] = T;
  static constexpr int64_t kWidth = sizeof(Vec) / sizeof(T);
  static constexpr int64_t kRows = kDistances ? 4 : 6;
  static constexpr int64_t kColumns = 2 * kWidth;
  static constexpr int64_t kPanelDepth = 256;

  struct Block {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  static WHIMBREL_INLINE T term(T a, T b) { return kDistances ? (a - b) * (a - b) : a * b; }

  static WHIMBREL_INLINE Lanes add_term(Lanes sum, Lanes a, Lanes b) {
    if constexpr (kDistances) a = b = a - b;
#if defined(WHIMBREL_SIMD_AVX512)
    if constexpr (std::is_same_v<T, double>) return _mm512_fmadd_pd(a, b, sum);
#elif defined(WHIMBREL_SIMD_AVX2)
    if constexpr (std::is_same_v<T, double>) return _mm256_fmadd_pd(a, b, sum);
#endif
    return sum + a * b;
  }

  void by_elements(Block block) const {
    for (int64_t i = block.row; i < block.row + block.rows; ++i) {
      for (int64_t j = block.column; j < block.column + block.columns; ++j) {
        const T* a = a_.data + i * a_.row_stride;
        const T* b = b_.data + j * b_.column_stride;
        const int64_t depth = depth_;
        T sum = 0;
        if (a_.column_stride == 1 && b_.row_stride == 1 && depth >= 16) {
          WHIMBREL_VECTORIZE_SUM
          for (int64_t k = 0; k < depth; ++k) sum += term(a[k], b[k]);
        } else {
          for (int64_t k = 0; k < depth; ++k) sum += term(a[k * a_.column_stride], b[k * b_.row_stride]);
        }
        out_[i * columns_ + j] = sum;
      }
    }
  }

  void by_rows(Block block) const {
    for (int64_t i = block.row; i < block.row + block.rows; ++i) {
      T* sums = out_ + i * columns_ + block.column;
      std::fill_n(sums, block.columns, T{});
      for (int64_t k = 0; k < depth_; ++k) {
        const T a = a_.data[i * a_.row_stride + k * a_.column_stride];
        const T* b = b_.data + k * b_.row_stride + block.column;
        WHIMBREL_VECTORIZE
        for (int64_t j = 0; j < block.columns; ++j) sums[j] += term(a, b[j]);
      }
    }
  }

  void by_tiles(Block block) const {
    alignas(64) T panel[kPanelDepth * kColumns];
    for (int64_t first = 0; first < depth_; first += kPanelDepth) {
      const int64_t depth = std::min(kPanelDepth, depth_ - first);
      if (block.columns < kColumns) std::fill_n(panel, depth * kColumns, T{});
      for (int64_t k = 0; k < depth; ++k) {
        const T* b = b_.data + (first + k) * b_.row_stride + block.column * b_.column_stride;
        for (int64_t j = 0; j < block.columns; ++j) panel[k * kColumns + j] = b[j * b_.column_stride];
      }
      for (int64_t row = 0; row < block.rows; row += kRows)
        add_tile({block.row + row, std::min(kRows, block.rows - row), block.column, block.columns}, panel, first,
                 depth);
    }
  }

  // Rows past the tile's end repeat its last.
  void add_tile(Block tile, const T* panel, int64_t first, int64_t depth) const {
    const int64_t step = a_.column_stride;
    const T* a[kRows];
    Lanes sums[kRows][2];
    WHIMBREL_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      a[r] = a_.data + (tile.row + std::min(r, tile.rows - 1)) * a_.row_stride + first * step;
      sums[r][0] = sums[r][1] = Lanes{};
    }
    for (int64_t k = 0; k < depth; ++k) {
      Lanes left;
      Lanes right;
      std::memcpy(&left, panel + k * kColumns, sizeof left);
      std::memcpy(&right, panel + k * kColumns + kWidth, sizeof right);
      WHIMBREL_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        const Lanes value = a[r][k * step] - Lanes{};
        sums[r][0] = add_term(sums[r][0], value, left);
        sums[r][1] = add_term(sums[r][1], value, right);
      }
    }
    Lanes results[kRows][2];
    WHIMBREL_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      results[r][0] = sums[r][0];
      results[r][1] = sums[r][1];
    }
    for (int64_t r = 0; r < tile.rows; ++r) {
      T* out = out_ + (tile.row + r) * columns_ + tile.column;
      if (tile.columns < kColumns) {
        for (int64_t j = 0; j < tile.columns; ++j)
          out[j] = (first > 0 ? out[j] : 0) + results[r][j / kWidth][j % kWidth];
        continue;
      }
      for (int64_t half = 0; half < 2; ++half) {
        Lanes total{};
        if (first > 0) std::memcpy(&total, out + half * kWidth, sizeof total);
        total += results[r][half];
        std::memcpy(out + half * kWidth, &total, sizeof total);
      }
    }
  }

  PlainMatrix<T> a_;
  PlainMatrix<T> b_;
  T* out_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
};

}  // namespace

void plain_product(const PlainProduct& product, const Compute& compute) {
  if (product.sums_squared_differences) return Multiplier<double, true>(product).run(compute);
  if (product.type == ElementType::Float64) return Multiplier<double, false>(product).run(compute);
  if (bit_width(product.type) == 32) return Multiplier<uint32_t, false>(product).run(compute);
  Multiplier<uint64_t, false>(product).run(compute);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(plain_product, decltype(plain_product))

void plain_product(const PlainProduct& product, const Compute& compute) {
  WHIMBREL_SIMD_PICK(plain_product)(product, compute);
}

}  // namespace whimbrel::cpu
#endif
