#include <algorithm>

#include "cpu/gemm/block.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Fetches the upcoming memory into L2, a few lines at each of so many calls. It takes several parts side by side, which
// memory serves faster than one stream.
class Upcoming {
 public:
  Upcoming(std::span<const float> memory, int64_t calls)
      : data_(memory.data()),
        part_(std::ssize(memory) / kParts),
        step_(round_up(divide_up(part_, std::max<int64_t>(calls, 1)), kLineFloats)) {}

  WHIMBREL_INLINE void fetch() {
    for (const int64_t end = std::min(done_ + step_, part_); done_ < end; done_ += kLineFloats) {
      WHIMBREL_UNROLL
      for (int64_t i = 0; i < kParts; ++i) __builtin_prefetch(data_ + i * part_ + done_, 0, 2);
    }
  }

 private:
  static constexpr int64_t kParts = 4;
  static constexpr int64_t kLineFloats = 16;

  const float* data_;
  int64_t part_;
  int64_t step_;
  int64_t done_ = 0;
};

// b's columns are contiguous: kLanes dot products side by side, which one transposition sums into one vector.
void dot_columns(const UnpackedBlock& p) {
  Upcoming upcoming(p.upcoming, divide_up(p.columns, kLanes) * p.rows);
  for (int64_t column = 0; column < p.columns; column += kLanes) {
    const int64_t lanes = std::min(kLanes, p.columns - column);
    const float* b[kLanes];
    WHIMBREL_UNROLL
    for (int64_t i = 0; i < kLanes; ++i) b[i] = p.b + (column + std::min(i, lanes - 1)) * p.b_column_stride;
    for (int64_t row = 0; row < p.rows; ++row) {
      upcoming.fetch();
      const float* a = p.a + row * p.a_stride;
      Vec sums[kLanes] = {};
      int64_t k = 0;
      for (; k + kLanes <= p.depth; k += kLanes) {
        const Vec values = load(a + k);
        WHIMBREL_UNROLL
        for (int i = 0; i < kLanes; ++i) sums[i] = fma(values, load(b[i] + k), sums[i]);
      }
      if (k < p.depth) {
        const Vec values = load_partial(a + k, p.depth - k);
        WHIMBREL_UNROLL
        for (int i = 0; i < kLanes; ++i) sums[i] = fma(values, load_partial(b[i] + k, p.depth - k), sums[i]);
      }
      transpose(sums);
      float* out = p.out + row * p.out_stride + column;
      Vec total = p.accumulate ? load_up_to(out, lanes) : Vec{};
      WHIMBREL_UNROLL
      for (int i = 0; i < kLanes; ++i) total += sums[i];
      store_up_to(out, total, lanes);
    }
  }
}

// Adds the rows [first, end) of b, weighted, to kVectors vectors of each output row. The last has `last_lanes` columns.
template <int kVectors>
void add_band(const UnpackedBlock& p, int64_t first, int64_t end, int64_t column, int64_t last_lanes,
              Upcoming& upcoming) {
  const auto lanes = [=](int v) { return kVectors > 1 && v < kVectors - 1 ? kLanes : last_lanes; };
  for (int64_t row = 0; row < p.rows; ++row) {
    upcoming.fetch();
    float* out = p.out + row * p.out_stride + column;
    Vec sums[kVectors];
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[v] = first > 0 || p.accumulate ? load_up_to(out + v * kLanes, lanes(v)) : Vec{};
    for (int64_t k = first; k < end; ++k) {
      const Vec value = splat(p.a[row * p.a_stride + k]);
      const float* b = p.b + k * p.b_row_stride + column;
      WHIMBREL_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = fma(value, load_up_to(b + v * kLanes, lanes(v)), sums[v]);
    }
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) store_up_to(out + v * kLanes, sums[v], lanes(v));
  }
}

// b's rows are contiguous. Bands of a few rows go from left to right, so memory sees a few sequential streams.
void add_rows(const UnpackedBlock& p) {
  const int64_t band = p.columns <= 16 * kLanes ? 16 : 8;
  Upcoming upcoming(p.upcoming, divide_up(p.depth, band) * divide_up(p.columns, 8 * kLanes) * p.rows);
  for (int64_t first = 0; first == 0 || first < p.depth; first += band) {
    const int64_t end = std::min(p.depth, first + band);
    int64_t column = 0;
    for (; column + 8 * kLanes <= p.columns; column += 8 * kLanes) add_band<8>(p, first, end, column, kLanes, upcoming);
    for (; column + 4 * kLanes <= p.columns; column += 4 * kLanes) add_band<4>(p, first, end, column, kLanes, upcoming);
    for (; column < p.columns; column += kLanes) add_band<1>(p, first, end, column, p.columns - column, upcoming);
  }
}

}  // namespace

void multiply_unpacked(const UnpackedBlock& block) {
  if (block.b_row_stride == 1) return dot_columns(block);
  add_rows(block);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(multiply_unpacked, decltype(multiply_unpacked))

void multiply_unpacked(const UnpackedBlock& block) { WHIMBREL_SIMD_PICK(multiply_unpacked)(block); }

}  // namespace whimbrel::cpu
#endif
