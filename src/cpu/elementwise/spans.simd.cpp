#include "cpu/elementwise/spans.h"

#include <type_traits>

#include "base/element_type.h"
#include "base/vectorize.h"
#include "cpu/convert/number_types.h"
#include "cpu/simd/double_math.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Unsigned arithmetic wraps, and 32 bits escape the promotion to int.
template <class T>
using Wrapping =
    std::conditional_t<std::is_floating_point_v<T>, T, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

template <UnaryKind kKind>
WHIMBREL_INLINE double function_of(double x) {
  using enum UnaryKind;
  if constexpr (kKind == Abs) return __builtin_fabs(x);
  if constexpr (kKind == Neg) return -x;
  if constexpr (kKind == Sign) return x > 0 ? 1 : x < 0 ? -1 : __builtin_fabs(x);
  if constexpr (kKind == Floor) return __builtin_floor(x);
  if constexpr (kKind == Ceil) return __builtin_ceil(x);
  if constexpr (kKind == Round) return __builtin_nearbyint(x);
  if constexpr (kKind == Reciprocal) return 1 / x;
  if constexpr (kKind == Sqrt) return __builtin_sqrt(x);
  if constexpr (kKind == Square) return x * x;
  if constexpr (kKind == Cube) return x * x * x;
  return kKind == Exp ? doubles::exp(x) : doubles::log(x);
}

template <IntegerFunction kFunction, class T>
WHIMBREL_INLINE T function_of(T x) {
  using enum IntegerFunction;
  const auto bits = static_cast<Wrapping<T>>(x);  // NOLINT(bugprone-signed-char-misuse)
  const bool is_negative = std::is_signed_v<T> && x < T{};
  if constexpr (kFunction == Abs) return static_cast<T>(is_negative ? 0 - bits : bits);
  if constexpr (kFunction == Neg) return static_cast<T>(0 - bits);
  if constexpr (kFunction == Sign) return static_cast<T>(is_negative ? -1 : x != 0);
  if constexpr (kFunction == Square) return static_cast<T>(bits * bits);
  return static_cast<T>(kFunction == Complement ? ~bits : is_negative ? 0 : bits);
}

template <auto kFunction, class T>
void map_one(const void* in, void* out, int64_t count) {
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) static_cast<T*>(out)[i] = function_of<kFunction>(static_cast<const T*>(in)[i]);
}

template <BinaryOp kOp, class T>
WHIMBREL_INLINE auto operation_of(T a, T b) {
  using enum BinaryOp;
  const auto x = static_cast<Wrapping<T>>(a);  // NOLINT(bugprone-signed-char-misuse)
  const auto y = static_cast<Wrapping<T>>(b);  // NOLINT(bugprone-signed-char-misuse)
  if constexpr (is_comparison(kOp)) {
    return static_cast<uint8_t>(kOp == Equal ? a == b : kOp == Less ? a < b : a <= b);
  } else if constexpr (kOp == Min || kOp == Max) {
    const T chosen = (kOp == Min ? a < b : a > b) ? a : b;
    return a != a ? a : chosen;
  } else if constexpr (kOp == PRelu) {
    return a < T{} ? static_cast<T>(x * y) : a;
  } else if constexpr (kOp == And || kOp == Or || kOp == Xor) {
    return static_cast<T>(kOp == And ? x & y : kOp == Or ? x | y : x ^ y);
  } else if constexpr (kOp == ShiftLeft || kOp == ShiftRight) {
    const Wrapping<T> distance = y % (8 * sizeof(T));
    return static_cast<T>(distance != y ? 0 : kOp == ShiftLeft ? x << distance : x >> distance);
  } else if constexpr (kOp == Div) {
    return a / b;
  } else {
    return static_cast<T>(kOp == Add ? x + y : kOp == Sub ? x - y : x * y);
  }
}

template <BinaryOp kOp, class T>
void map_two(const void* a, const void* b, void* out, int64_t count) {
  using Result = std::conditional_t<is_comparison(kOp), uint8_t, T>;
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i)
    static_cast<Result*>(out)[i] = operation_of<kOp>(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]);
}

template <class T>
void choose(const void* condition, const void* a, const void* b, void* out, int64_t count) {
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    const T first = static_cast<const T*>(a)[i];
    const T second = static_cast<const T*>(b)[i];
    static_cast<T*>(out)[i] = static_cast<const uint8_t*>(condition)[i] != 0 ? first : second;
  }
}

template <class T, auto... kFunctions>
UnarySpan unary_among(auto function) {
  UnarySpan span = nullptr;
  ((span = function == kFunctions ? map_one<kFunctions, T> : span), ...);
  return span;
}

template <class T, BinaryOp... kOps>
BinarySpan binary_among(BinaryOp op) {
  BinarySpan span = nullptr;
  ((span = op == kOps ? map_two<kOps, T> : span), ...);
  return span;
}

template <class T>
BinarySpan binary_for(BinaryOp op) {
  using enum BinaryOp;
  if constexpr (std::is_floating_point_v<T>) {
    return binary_among<T, Add, Sub, Mul, Div, Min, Max, PRelu, Equal, Less, LessOrEqual>(op);
  } else {
    // Where the sign makes no difference, one loop serves both types of a size.
    using Bits = std::make_unsigned_t<T>;
    if (const BinarySpan span = binary_among<Bits, Add, Sub, Mul, And, Or, Xor, ShiftLeft, Equal>(op)) return span;
    if (op == ShiftRight) return std::is_signed_v<T> ? nullptr : map_two<ShiftRight, Bits>;
    return binary_among<T, Min, Max, PRelu, Less, LessOrEqual>(op);
  }
}

}  // namespace

UnarySpan double_span(UnaryKind kind) {
  using enum UnaryKind;
  return unary_among<double, Abs, Neg, Sign, Floor, Ceil, Round, Reciprocal, Sqrt, Square, Cube, Exp, Log>(kind);
}

UnarySpan integer_span(IntegerFunction function, ElementType type) {
  using enum IntegerFunction;
  UnarySpan span = nullptr;
  with_number_type(type, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      span = unary_among<std::make_unsigned_t<T>, Neg, Square, Complement>(function);
      if (span == nullptr) span = unary_among<T, Abs, Sign, Relu>(function);
    }
  });
  return span;
}

BinarySpan binary_span(BinaryOp op, ElementType type) {
  using enum BinaryOp;
  if (type == ElementType::Bool) return binary_among<uint8_t, And, Or, Xor, Min, Max, Equal>(op);
  BinarySpan span = nullptr;
  with_number_type(type, [&]<class T>() { span = binary_for<T>(op); });
  return span;
}

SelectSpan select_span(size_t size) {
  return size == 1   ? choose<uint8_t>
         : size == 2 ? choose<uint16_t>
         : size == 4 ? choose<uint32_t>
         : size == 8 ? choose<uint64_t>
                     : nullptr;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(double_span, decltype(double_span))
WHIMBREL_SIMD_DECLARE(integer_span, decltype(integer_span))
WHIMBREL_SIMD_DECLARE(binary_span, decltype(binary_span))
WHIMBREL_SIMD_DECLARE(select_span, decltype(select_span))

UnarySpan double_span(UnaryKind kind) { return WHIMBREL_SIMD_PICK(double_span)(kind); }

UnarySpan integer_span(IntegerFunction function, ElementType type) {
  return WHIMBREL_SIMD_PICK(integer_span)(function, type);
}

BinarySpan binary_span(BinaryOp op, ElementType type) { return WHIMBREL_SIMD_PICK(binary_span)(op, type); }

SelectSpan select_span(size_t element_size) { return WHIMBREL_SIMD_PICK(select_span)(element_size); }

void apply(UnarySpan span, const Tensor& in, Tensor& out, const Compute& compute) {
  const size_t size = element_size(in.type());
  compute.parallel_ranges(in.size(), kStreamGrain, [&](int64_t begin, int64_t end, int) {
    span(static_cast<const char*>(in.raw_data()) + begin * size, static_cast<char*>(out.raw_data()) + begin * size,
         end - begin);
  });
}

void apply(UnaryKind kind, const Tensor& in, Tensor& out, const Compute& compute) {
  if (in.type() == ElementType::Float64) return apply(double_span(kind), in, out, compute);
  apply(Unary{kind}, in.data<float>(), out.data<float>(), in.size(), compute);
}

}  // namespace whimbrel::cpu
#endif
