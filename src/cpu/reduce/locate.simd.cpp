// The second half of ArgMax and ArgMin: where a known extreme lies.
#include <algorithm>
#include <type_traits>

#include "base/element_type.h"
#include "base/rounding.h"
#include "base/vectorize.h"
#include "cpu/move/walk.h"
#include "cpu/reduce/reduce.h"
#include "cpu/simd/target.h"

WHIMBREL_SIMD_BEGIN
namespace {

// A line that has a NaN has that for its extreme.
template <class T>
WHIMBREL_INLINE int is_extreme(T x, T extreme) {
  return static_cast<int>(x == extreme) | static_cast<int>(x != x);
}

template <class T>
int64_t locate_in_row(const T* x, T extreme, int64_t length, bool last) {
  constexpr int64_t kBlock = 64;
  int64_t passed = 0;
  for (; passed + kBlock < length; passed += kBlock) {
    const T* block = x + (last ? length - passed - kBlock : passed);
    int sum = 0;
    WHIMBREL_VECTORIZE_SUM
    for (int64_t i = 0; i < kBlock; ++i) sum += is_extreme(block[i], extreme);
    if (sum != 0) break;
  }
  while (passed + 1 < length && !is_extreme(x[last ? length - 1 - passed : passed], extreme)) ++passed;
  return last ? length - 1 - passed : passed;
}

// `count` neighbouring lines. The position that is wanted is visited last.
template <class T>
void locate_in_columns(const T* x, const T* extremes, int64_t* positions, int64_t count, int64_t length, int64_t stride,
                       bool last) {
  std::fill_n(positions, count, 0);
  for (int64_t step = 0; step < length; ++step) {
    const int64_t position = last ? step : length - 1 - step;
    const T* row = x + position * stride;
    WHIMBREL_VECTORIZE
    for (int64_t i = 0; i < count; ++i) {
      const int64_t before = positions[i];
      positions[i] = is_extreme(row[i], extremes[i]) != 0 ? position : before;
    }
  }
}

template <class T>
void locate_as(const void* in, const void* extremes, int64_t* positions, int64_t line, int64_t end, int64_t length,
               int64_t inner, bool last) {
  constexpr int64_t kStrip = 512;
  while (line < end) {
    const int64_t column = line % inner;
    const int64_t count = std::min({kStrip, inner - column, end - line});
    const T* x = static_cast<const T*>(in) + (line - column) * length + column;
    const T* own = static_cast<const T*>(extremes) + line;
    if (inner == 1) {
      positions[line] = locate_in_row(x, *own, length, last);
    } else {
      locate_in_columns(x, own, positions + line, count, length, inner, last);
    }
    line += count;
  }
}

}  // namespace

void locate_lines(const Tensor& in, const void* extremes, int64_t* positions, int64_t line, int64_t end, int64_t length,
                  int64_t inner, bool last) {
  const size_t size = element_size(in.type());
  const auto of_integers = size == 1   ? locate_as<uint8_t>
                           : size == 2 ? locate_as<uint16_t>
                           : size == 4 ? locate_as<uint32_t>
                                       : locate_as<uint64_t>;
  const auto kernel = !is_floating(in.type()) ? of_integers : size == 4 ? locate_as<float> : locate_as<double>;
  kernel(in.raw_data(), extremes, positions, line, end, length, inner, last);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(locate_lines,
                      void(const Tensor&, const void*, int64_t*, int64_t, int64_t, int64_t, int64_t, bool))

void locate_extremes(const Tensor& in, const Tensor& extremes, int64_t* positions, int64_t outer, int64_t length,
                     int64_t inner, bool last, const Compute& compute) {
  const int64_t grain = round_up(rows_per_grain(length), inner == 1 ? 1 : 64);
  compute.parallel_ranges(outer * inner, grain, [&](int64_t line, int64_t end, int) {
    WHIMBREL_SIMD_PICK(locate_lines)(in, extremes.raw_data(), positions, line, end, length, inner, last);
  });
}

}  // namespace whimbrel::cpu
#endif
