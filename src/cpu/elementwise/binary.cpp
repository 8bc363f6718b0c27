#include "cpu/elementwise/binary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>

#include "base/element_type.h"
#include "base/fail.h"
#include "cpu/convert/number_types.h"
#include "cpu/elementwise/binary_kernels.h"

namespace whimbrel::cpu {
namespace {

[[noreturn]] void divided_by_zero() { fail(ErrorCode::InvalidArgument, "an integer is divided by zero"); }

template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base == 0) divided_by_zero();
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  }
  uint64_t power = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 != 0) power *= factor;
  }
  return static_cast<T>(power);
}

template <BinaryOp kOp, class T>
T apply_to_integers(T a, T b) {
  using enum BinaryOp;
  // Unsigned arithmetic wraps, and 64 bits escape the promotion to int.
  const auto x = static_cast<uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
  const auto y = static_cast<uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
  if constexpr (kOp == Add) return static_cast<T>(x + y);
  if constexpr (kOp == Sub) return static_cast<T>(x - y);
  if constexpr (kOp == Mul) return static_cast<T>(x * y);
  if constexpr (kOp == PRelu) return a > 0 || std::is_unsigned_v<T> ? a : static_cast<T>(x * y);
  if constexpr (kOp == Pow) return integer_power(a, b);
  if constexpr (kOp == And) return a & b;
  if constexpr (kOp == Or) return a | b;
  if constexpr (kOp == Xor) return a ^ b;
  if constexpr (kOp == ShiftLeft) return y < 8 * sizeof(T) ? static_cast<T>(x << y) : 0;
  if constexpr (kOp == ShiftRight) return y < 8 * sizeof(T) ? a >> y : a >> (8 * sizeof(T) - 1) >> 1;
  if (b == 0) divided_by_zero();
  // The smallest number over -1 traps.
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return kOp == Div ? static_cast<T>(0 - x) : 0;
  if constexpr (kOp == Div) return a / b;
  const T remainder = a % b;
  return kOp == Mod && remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder;
}

template <BinaryOp kOp, class T>
T apply_to_floats(T a, T b) {
  using enum BinaryOp;
  if constexpr (kOp == Add) return a + b;
  if constexpr (kOp == Sub) return a - b;
  if constexpr (kOp == Mul) return a * b;
  if constexpr (kOp == Div) return a / b;
  if constexpr (kOp == PRelu) return a < 0 ? a * b : a;
  if constexpr (kOp == Pow) return std::pow(a, b);
  const T remainder = std::fmod(a, b);
  if constexpr (kOp == Fmod) return remainder;
  return remainder == 0 ? std::copysign(T{0}, b) : (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <BinaryOp kOp, class T>
auto apply(const T& a, const T& b) {
  if constexpr (kOp == BinaryOp::Equal) {
    return a == b;
  } else if constexpr (kOp == BinaryOp::Less) {
    return a < b;
  } else if constexpr (kOp == BinaryOp::LessOrEqual) {
    return a <= b;
  } else if constexpr (kOp == BinaryOp::Min) {
    return a < b || a != a ? a : b;
  } else if constexpr (kOp == BinaryOp::Max) {
    return a > b || a != a ? a : b;
  } else if constexpr (std::is_integral_v<T>) {
    return apply_to_integers<kOp>(a, b);
  } else {
    return apply_to_floats<kOp>(a, b);
  }
}

template <BinaryOp kOp, class T>
void scalar_loop(const void* left, const void* right, void* result, const WalkBlock& block) {
  using Result = std::conditional_t<is_comparison(kOp), bool, T>;
  const Axis columns = block.columns;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    Result* out = static_cast<Result*>(result) + block.row_start(0, row);
    const T* a = static_cast<const T*>(left) + block.row_start(1, row);
    const T* b = static_cast<const T*>(right) + block.row_start(2, row);
    // Attention masks are large, and constant steps let the compiler vectorise their loops.
    if constexpr (sizeof(T) == 1 && (kOp == BinaryOp::And || kOp == BinaryOp::Or)) {
      if (columns.step[1] == 0) std::swap(a, b);
      if (columns.step[1] + columns.step[2] == 2) {
        std::transform(a, a + columns.size, b, out, [](T x, T y) { return apply<kOp>(x, y); });
        continue;
      }
      if (columns.step[1] + columns.step[2] == 1) {
        std::transform(a, a + columns.size, out, [fixed = *b](T x) { return apply<kOp>(x, fixed); });
        continue;
      }
    }
    for (int64_t i = 0; i < columns.size; ++i) out[i] = apply<kOp>(a[i * columns.step[1]], b[i * columns.step[2]]);
  }
}

template <class T, BinaryOp... kOps>
BinaryKernel loop_among(BinaryOp op) {
  BinaryKernel kernel = nullptr;
  ((kernel = op == kOps ? scalar_loop<kOps, T> : kernel), ...);
  return kernel;
}

template <class T>
BinaryKernel kernel_for(BinaryOp op) {
  using enum BinaryOp;
  if constexpr (std::is_same_v<T, float>) {
    const BinaryKernel kernel = float_kernel(op);
    return kernel != nullptr ? kernel : loop_among<T, Pow, Mod, Fmod>(op);
  } else if constexpr (std::is_same_v<T, double>) {
    return loop_among<T, Add, Sub, Mul, Div, Min, Max, PRelu, Pow, Mod, Fmod, Equal, Less, LessOrEqual>(op);
  } else {
    // Where the sign makes no difference, one loop serves both types of a size.
    const BinaryKernel kernel = loop_among<std::make_unsigned_t<T>, Add, Sub, Mul, And, Or, Xor, ShiftLeft, Equal>(op);
    if (kernel != nullptr) return kernel;
    return loop_among<T, Div, Min, Max, PRelu, Pow, Mod, Fmod, ShiftRight, Less, LessOrEqual>(op);
  }
}

BinaryKernel find_kernel(BinaryOp op, ElementType type) {
  using enum BinaryOp;
  BinaryKernel kernel = nullptr;
  with_number_type(type, [&]<class T>() { kernel = kernel_for<T>(op); });
  if (type == ElementType::Bool) kernel = loop_among<uint8_t, And, Or, Xor, Min, Max, Equal>(op);
  if (type == ElementType::String) kernel = loop_among<std::string, Equal>(op);
  if (kernel == nullptr) fail(ErrorCode::UnsupportedOperator, "type {} is not supported", type);
  return kernel;
}

template <class T>
void select_loop(const uint8_t* condition, const void* left, const void* right, void* result, const WalkBlock& block) {
  const Axis columns = block.columns;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    T* out = static_cast<T*>(result) + block.row_start(0, row);
    const T* a = static_cast<const T*>(left) + block.row_start(1, row);
    const T* b = static_cast<const T*>(right) + block.row_start(2, row);
    const uint8_t* chosen = condition + block.row_start(3, row);
    for (int64_t i = 0; i < columns.size; ++i) {
      out[i] = *(chosen[i * columns.step[3]] != 0 ? a + i * columns.step[1] : b + i * columns.step[2]);
    }
  }
}

}  // namespace

void binary(BinaryOp op, const Tensor& a, const Tensor& b, Tensor& out, const Compute& compute) {
  if (op == BinaryOp::Greater) return binary(BinaryOp::Less, b, a, out, compute);
  if (op == BinaryOp::GreaterOrEqual) return binary(BinaryOp::LessOrEqual, b, a, out, compute);
  for (const ElementType other : {b.type(), is_comparison(op) ? a.type() : out.type()}) {
    if (other != a.type())
      fail(ErrorCode::InvalidModel, "the operands have types {} and {}, but must agree", a.type(), other);
  }
  const BinaryKernel kernel = find_kernel(op, a.type());
  const auto run = [&](const WalkBlock& block) { kernel(a.raw_data(), b.raw_data(), out.raw_data(), block); };
  const int64_t count = out.size();
  if (count > 0 && count <= kStreamGrain && (a.size() == count || a.size() == 1) &&
      (b.size() == count || b.size() == 1)) {
    return run({{}, {}, {count, {1, a.size() == count, b.size() == count}}});
  }
  Walk(out.shape(), {&a.shape(), &b.shape()}).for_each_block(compute, run);
}

void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out, const Compute& compute) {
  const size_t size = element_size(out.type());
  const auto kernel = out.type() == ElementType::String ? select_loop<std::string>
                      : size == 4                       ? select_words
                      : size == 1                       ? select_loop<std::array<char, 1>>
                      : size == 2                       ? select_loop<std::array<char, 2>>
                      : size == 8                       ? select_loop<std::array<char, 8>>
                                                        : select_loop<std::array<char, 16>>;
  Walk(out.shape(), {&a.shape(), &b.shape(), &condition.shape()}).for_each_block(compute, [&](const WalkBlock& block) {
    kernel(static_cast<const uint8_t*>(condition.raw_data()), a.raw_data(), b.raw_data(), out.raw_data(), block);
  });
}

}  // namespace whimbrel::cpu
