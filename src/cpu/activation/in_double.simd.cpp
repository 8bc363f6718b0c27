// The activations on float64, which is also how other types without a vector kernel are computed.
#include <cmath>
#include <numbers>

#include "base/vectorize.h"
#include "cpu/activation/activation.h"
#include "cpu/simd/double_math.h"

WHIMBREL_SIMD_BEGIN
namespace doubles {
namespace {

WHIMBREL_INLINE double relu(double x) { return x < 0 ? 0 : x; }
WHIMBREL_INLINE double hard_sigmoid(double x, double slope, double offset) { return clip(slope * x + offset, 0, 1); }
WHIMBREL_INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
WHIMBREL_INLINE double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
WHIMBREL_INLINE double gelu_tanh(double x) {
  constexpr double kRootOfEightOverPi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(kRootOfEightOverPi * (x + 0.044715 * x * x * x));
}

template <ActivationKind kKind>
WHIMBREL_INLINE double formula_of(double x, [[maybe_unused]] double alpha, [[maybe_unused]] double beta) {
#define ACTIVATION(name, formula) \
  if constexpr (kKind == ActivationKind::name) return formula;
#define SLOW_ACTIVATION ACTIVATION
#include "cpu/activation/activations.inc"
  return x;
}

template <ActivationKind kKind>
void activate_span(double alpha, double beta, const double* in, double* out, int64_t count) {
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) out[i] = formula_of<kKind>(in[i], alpha, beta);
}

}  // namespace
}  // namespace doubles

void activate_doubles(const Activation& activation, const double* in, double* out, int64_t count) {
  constexpr decltype(&doubles::activate_span<ActivationKind::None>) kSpans[] = {
      doubles::activate_span<ActivationKind::None>,
#define ACTIVATION(name, formula) doubles::activate_span<ActivationKind::name>,
#define SLOW_ACTIVATION ACTIVATION
#include "cpu/activation/activations.inc"
  };
  kSpans[static_cast<int>(activation.kind)](activation.alpha, activation.beta, in, out, count);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(activate_doubles, void(const Activation&, const double*, double*, int64_t))

void activate(const Activation& activation, const double* in, double* out, int64_t count) {
  WHIMBREL_SIMD_PICK(activate_doubles)(activation, in, out, count);
}

}  // namespace whimbrel::cpu
#endif
