#include "cpu/activation/activation.h"

#include "cpu/activation/activate.h"

WHIMBREL_SIMD_BEGIN

namespace {

// The whole vectors of all rows are one sequence. Its last group repeats the last vector.
template <typename Function>
void activate_in_lockstep(const float* in, float* out, int64_t rows, int64_t columns, int64_t stride,
                          Function function) {
  int64_t offset = 0;
  int64_t row_end = columns;
  for (int64_t left = rows * (columns / kLanes); left > 0;) {
    int64_t offsets[kLockstep];
    Lockstep values;
    WHIMBREL_UNROLL
    for (int i = 0; i < kLockstep; ++i) {
      offsets[i] = offset;
      values.vectors[i] = load(in + offset);
      if (--left > 0 && (offset += kLanes) == row_end) {
        row_end += stride;
        offset = row_end - columns;
      }
    }
    values = function(values);
    WHIMBREL_UNROLL
    for (int i = 0; i < kLockstep; ++i) store(out + offsets[i], values.vectors[i]);
  }
}

}  // namespace

void activate_rows(const Activation& activation, const float* in, float* out, int64_t rows, int64_t columns,
                   int64_t stride) {
  with_activation(activation, [=](auto function) {
    int64_t done = 0;
    if constexpr (requires { function(Lockstep{}); }) {
      done = columns & -kLanes;
      activate_in_lockstep(in, out, rows, done, stride, function);
    }
    for (int64_t row = 0; row < rows && done < columns; ++row) {
      transform(in + row * stride + done, out + row * stride + done, columns - done, function);
    }
  });
}

void activate_span(const Activation& activation, const float* in, float* out, int64_t count) {
  activate_rows(activation, in, out, 1, count, 0);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(activate_span, void(const Activation&, const float*, float*, int64_t))

void activate(const Activation& activation, const float* in, float* out, int64_t count) {
  WHIMBREL_SIMD_PICK(activate_span)(activation, in, out, count);
}

}  // namespace whimbrel::cpu
#endif
