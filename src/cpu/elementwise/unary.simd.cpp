#include "cpu/elementwise/unary.h"

#include "cpu/elementwise/functions.h"
#include "cpu/move/walk.h"

WHIMBREL_SIMD_BEGIN
namespace {

void sine_squared(const float* in, float* out, int64_t count) {
  int64_t done = 0;
  const auto largest = [](Vec a, Vec b) { return max(abs(b), a); };  // It skips a NaN, which stays one anyway.
  if (kReducesInFloat && fold_row(in, count, 0, largest) <= kLargestShortAngle) {
    for (; done + kLockstep * kLanes <= count; done += kLockstep * kLanes) {
      Lockstep values;
      WHIMBREL_UNROLL
      for (int i = 0; i < kLockstep; ++i) values.vectors[i] = load(in + done + i * kLanes);
      values = sine_squared_of_short(values);
      WHIMBREL_UNROLL
      for (int i = 0; i < kLockstep; ++i) store(out + done + i * kLanes, values.vectors[i]);
    }
    return transform(in + done, out + done, count - done, [](Vec x) { return sine_squared_of_short(x); });
  }
  transform(in, out, count, [](Vec x) {
    const Vec sine = sin(x);
    return sine * sine;
  });
}

}  // namespace

void apply_unary(const Unary& function, const float* in, float* out, int64_t count) {
  const auto each = [&](auto body) { transform(in, out, count, body); };
  switch (function.kind) {
    case UnaryKind::Abs:
      return each([](Vec x) { return abs(x); });
    case UnaryKind::Neg:
      return each([](Vec x) { return -x; });
    case UnaryKind::Sign:
      return each([](Vec x) { return x > 0 ? splat(1) : x < 0 ? splat(-1) : abs(x); });
    case UnaryKind::Floor:
      return each([](Vec x) { return floor(x); });
    case UnaryKind::Ceil:
      return each([](Vec x) { return -floor(-x); });
    case UnaryKind::Round:
      return each([](Vec x) { return round(x); });
    case UnaryKind::Reciprocal:
      return each([](Vec x) { return 1 / x; });
    case UnaryKind::Sqrt:
      return each([](Vec x) { return sqrt(x); });
    case UnaryKind::Square:
      return each([](Vec x) { return x * x; });
    case UnaryKind::Cube:
      return each([](Vec x) { return x * x * x; });
    case UnaryKind::Exp:
      return each([](Vec x) { return exp(x); });
    case UnaryKind::Expm1:
      return each([](Vec x) { return x == 0 ? x : expm1(x); });
    case UnaryKind::Log:
      return each([](Vec x) { return log(x); });
    case UnaryKind::Erf:
      return each([](Vec x) { return erf(x); });
    case UnaryKind::Sin:
      return each([](Vec x) { return sin(x); });
    case UnaryKind::Cos:
      return each([](Vec x) { return cos(x); });
    case UnaryKind::SineSquared:
      return sine_squared(in, out, count);
    case UnaryKind::Softplus:
      return each([](Vec x) { return softplus(x); });
    case UnaryKind::Softsign:
      return each([](Vec x) { return x / (1 + abs(x)); });
    case UnaryKind::Mish:
      return each([](Vec x) { return mish(x); });
    case UnaryKind::Elu:
      return each([f = function](Vec x) { return x > 0 ? x * f.gamma : expm1(x * f.beta) * f.alpha; });
    case UnaryKind::Log1p:
      return each([](Vec x) { return (x > -1) & (x < kInfinity) & (x != 0) ? log1p(x) : x == 0 ? x : log(x + 1); });
    case UnaryKind::Asin:
      return each([](Vec x) { return asin(x); });
    case UnaryKind::Acos:
      return each([](Vec x) { return acos(x); });
    case UnaryKind::Atan:
      return each([](Vec x) { return atan(x); });
    case UnaryKind::ThresholdedRelu:
      return each([f = function](Vec x) { return x > f.alpha ? x : Vec{}; });
    case UnaryKind::Shrink:
      return each([f = function](Vec x) { return x < -f.alpha ? x + f.beta : x > f.alpha ? x - f.beta : Vec{}; });
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(apply_unary, void(const Unary&, const float*, float*, int64_t))

void apply(const Unary& function, const float* in, float* out, int64_t count, const Compute& compute) {
  compute.parallel_ranges(count, kStreamGrain, [&](int64_t begin, int64_t end, int) {
    WHIMBREL_SIMD_PICK(apply_unary)(function, in + begin, out + begin, end - begin);
  });
}

void apply(const Activation& function, const float* in, float* out, int64_t count, const Compute& compute) {
  compute.parallel_ranges(count, kStreamGrain, [&](int64_t begin, int64_t end, int) {
    activate(function, in + begin, out + begin, end - begin);
  });
}

}  // namespace whimbrel::cpu
#endif
