#include "cpu/activation.h"

#include "cpu/simd/activate.h"

WHIMBREL_SIMD_BEGIN

void activate_rows(const Activation& activation, const float* in, float* out, int64_t rows, int64_t columns,
                   int64_t stride) {
  with_activation(activation, [&](auto function) {
    for (int64_t row = 0; row < rows; ++row) transform(in + row * stride, out + row * stride, columns, function);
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
