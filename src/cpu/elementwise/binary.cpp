#include "cpu/elementwise/binary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>

#include "base/element_type.h"
#include "base/fail.h"
#include "base/vectorize.h"
#include "cpu/convert/number_types.h"
#include "cpu/elementwise/binary_kernels.h"
#include "cpu/elementwise/pieces.h"
#include "cpu/elementwise/spans.h"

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
  if constexpr (kOp == Pow) return integer_power(a, b);
  if constexpr (kOp == ShiftRight) return b >= 0 && b < 8 * sizeof(T) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1;
  if (b == 0) divided_by_zero();
  // The smallest number over -1 traps.
  if (std::is_signed_v<T> && b == static_cast<T>(-1))
    return kOp == Div ? static_cast<T>(0 - static_cast<uint64_t>(a)) : 0;
  if constexpr (kOp == Div) return a / b;
  const T remainder = a % b;
  return kOp == Mod && remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder;
}

template <BinaryOp kOp, class T>
T apply_to_floats(T a, T b) {
  if constexpr (kOp == BinaryOp::Pow) return std::pow(a, b);
  const T remainder = std::fmod(a, b);
  if constexpr (kOp == BinaryOp::Fmod) return remainder;
  return remainder == 0 ? std::copysign(T{0}, b) : (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

template <BinaryOp kOp, class T>
auto apply(const T& a, const T& b) {
  if constexpr (kOp == BinaryOp::Equal) {
    return a == b;
  } else if constexpr (std::is_integral_v<T>) {
    return apply_to_integers<kOp>(a, b);
  } else {
    return apply_to_floats<kOp>(a, b);
  }
}

// For what has no vector form.
template <BinaryOp kOp, class T>
void scalar_loop(const void* left, const void* right, void* result, const WalkBlock& block) {
  using Result = std::conditional_t<is_comparison(kOp), bool, T>;
  const Axis columns = block.columns;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    Result* out = static_cast<Result*>(result) + block.row_start(0, row);
    const T* a = static_cast<const T*>(left) + block.row_start(1, row);
    const T* b = static_cast<const T*>(right) + block.row_start(2, row);
    for (int64_t i = 0; i < columns.size; ++i) out[i] = apply<kOp>(a[i * columns.step[1]], b[i * columns.step[2]]);
  }
}

// Integers of 32 bits divide exactly as doubles, which have a vector instruction. The smallest over -1 wraps.
void divide_words(const void* left, const void* right, void* result, int64_t count) {
  const auto* a = static_cast<const int32_t*>(left);
  const auto* b = static_cast<const int32_t*>(right);
  int32_t sum = 0;
  WHIMBREL_VECTORIZE_SUM
  for (int64_t i = 0; i < count; ++i) sum += b[i] == 0;
  if (sum != 0) divided_by_zero();
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    const double quotient = static_cast<double>(a[i]) / b[i];
    static_cast<int32_t*>(result)[i] = static_cast<int32_t>(quotient < 0x1p31 ? quotient : -0x1p31);
  }
}

template <class T, BinaryOp... kOps>
BinaryKernel loop_among(BinaryOp op) {
  BinaryKernel kernel = nullptr;
  ((kernel = op == kOps ? scalar_loop<kOps, T> : kernel), ...);
  return kernel;
}

BinaryKernel scalar_kernel(BinaryOp op, ElementType type) {
  using enum BinaryOp;
  BinaryKernel kernel = type == ElementType::String ? loop_among<std::string, Equal>(op) : nullptr;
  with_number_type(type, [&]<class T>() {
    kernel = loop_among<T, Pow, Mod, Fmod>(op);
    if constexpr (std::is_integral_v<T>) kernel = kernel != nullptr ? kernel : loop_among<T, Div, ShiftRight>(op);
  });
  if (kernel == nullptr) fail(ErrorCode::UnsupportedOperator, "type {} is not supported", type);
  return kernel;
}

// Chooses the loop for an operation once, and applies it to blocks of a walk over (out, a, b).
class BlockOperation {
 public:
  BlockOperation(BinaryOp op, ElementType type, const void* a, const void* b, void* out)
      : for_floats_(type == ElementType::Float32 ? float_kernel(op) : nullptr),
        span_(op == BinaryOp::Div && type == ElementType::Int32 ? divide_words : binary_span(op, type)),
        scalar_(span_ == nullptr ? scalar_kernel(op, type) : nullptr),
        size_(element_size(type)),
        result_size_(is_comparison(op) ? 1 : size_),
        a_(a),
        b_(b),
        out_(static_cast<char*>(out)) {}

  void operator()(const WalkBlock& block) const {
    const Axis& columns = block.columns;
    // Where the output has gaps, each element is a row of its own.
    if (columns.step[0] != 1 && columns.size > 1) {
      for (int64_t row = 0; row < block.rows.size; ++row)
        (*this)({{block.row_start(0, row), block.row_start(1, row), block.row_start(2, row)}, columns, {1, {1, 1, 1}}});
      return;
    }
    if (scalar_ != nullptr) return scalar_(a_, b_, out_, block);
    if (for_floats_ != nullptr && (columns.size >= 16 || block.rows.size < 4) &&
        (columns.step[1] | columns.step[2]) >> 1 == 0)
      return for_floats_(a_, b_, out_, block);
    PieceReader a(a_, size_, block, 1);
    PieceReader b(b_, size_, block, 2);
    for_each_piece(block, a.has_contiguous_rows() && b.has_contiguous_rows(), [&](const Piece& piece, int64_t first) {
      span_(a.read(piece), b.read(piece), out_ + first * result_size_, piece.count());
    });
  }

 private:
  BinaryKernel for_floats_;
  BinarySpan span_;
  BinaryKernel scalar_;
  size_t size_;
  size_t result_size_;
  const void* a_;
  const void* b_;
  char* out_;
};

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
  const BlockOperation run(op, a.type(), a.raw_data(), b.raw_data(), out.raw_data());
  const int64_t count = out.size();
  if (count > 0 && count <= kStreamGrain && (a.size() == count || a.size() == 1) &&
      (b.size() == count || b.size() == 1)) {
    return run({{}, {}, {count, {1, a.size() == count, b.size() == count}}});
  }
  Walk(out.shape(), {&a.shape(), &b.shape()}).for_each_block(compute, run);
}

void binary(BinaryOp op, ElementType type, const void* a, const void* b, void* out, const Walk& walk,
            const Compute& compute) {
  walk.for_each_block(compute, BlockOperation(op, type, a, b, out));
}

void select(const Tensor& condition, const Tensor& a, const Tensor& b, Tensor& out, const Compute& compute) {
  const size_t size = element_size(out.type());
  const SelectSpan span = out.type() == ElementType::String ? nullptr : select_span(size);
  const auto scalar = out.type() == ElementType::String ? select_loop<std::string> : select_loop<std::array<char, 16>>;
  Walk(out.shape(), {&a.shape(), &b.shape(), &condition.shape()}).for_each_block(compute, [&](const WalkBlock& block) {
    if (span == nullptr)
      return scalar(static_cast<const uint8_t*>(condition.raw_data()), a.raw_data(), b.raw_data(), out.raw_data(),
                    block);
    PieceReader first(a.raw_data(), size, block, 1);
    PieceReader second(b.raw_data(), size, block, 2);
    PieceReader flags(condition.raw_data(), 1, block, 3);
    for_each_piece(block, /*has_contiguous_rows=*/false, [&](const Piece& piece, int64_t at) {
      span(flags.read(piece), first.read(piece), second.read(piece), static_cast<char*>(out.raw_data()) + at * size,
           piece.count());
    });
  });
}

}  // namespace whimbrel::cpu
