#include "cpu/activation.h"

#include "cpu/simd/activate.h"

WHIMBREL_SIMD_BEGIN

void activate_rows(const Activation& activation, const float* in, float* out, int64_t rows, int64_t columns,
                   int64_t stride) {
  const int64_t whole = columns & -kLanes;
  with_activation(activation, [&](auto function) {
    // The whole vectors of all rows are one sequence. The last batch repeats its last vector.
    int64_t offset = 0;
    int64_t column = 0;
    for (int64_t left = rows * (whole / kLanes); left > 0;) {
      int64_t offsets[kInterleaved];
      Vec values[kInterleaved];
      WHIMBREL_UNROLL
      for (int i = 0; i < kInterleaved; ++i) {
        offsets[i] = offset + column;
        values[i] = load(in + offsets[i]);
        if (--left > 0 && (column += kLanes) == whole) {
          column = 0;
          offset += stride;
        }
      }
      WHIMBREL_UNROLL
      for (int i = 0; i < kInterleaved; ++i) values[i] = function(values[i]);
      WHIMBREL_UNROLL
      for (int i = 0; i < kInterleaved; ++i) store(out + offsets[i], values[i]);
    }
    for (int64_t row = 0; row < rows && whole < columns; ++row) {
      const int64_t tail = row * stride + whole;
      store_partial(out + tail, function(load_partial(in + tail, columns - whole)), columns - whole);
    }
  });
}

void activate_span(const Activation& activation, const float* in, float* out, int64_t count) {
  activate_rows(activation, in, out, 1, count, 0);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(activate_span, decltype(activate))

void activate(const Activation& activation, const float* in, float* out, int64_t count) {
  WHIMBREL_SIMD_PICK(activate_span)(activation, in, out, count);
}

}  // namespace whimbrel::cpu
#endif
