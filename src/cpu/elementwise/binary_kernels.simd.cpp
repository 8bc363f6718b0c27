#include "cpu/elementwise/binary_kernels.h"

#include "cpu/elementwise/functions.h"

WHIMBREL_SIMD_BEGIN
namespace {

template <BinaryOp kOp>
void arithmetic(const void* left, const void* right, void* result, const WalkBlock& block) {
  const int64_t count = block.columns.size;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    float* out = static_cast<float*>(result) + block.row_start(0, row);
    const float* a = static_cast<const float*>(left) + block.row_start(1, row);
    const float* b = static_cast<const float*>(right) + block.row_start(2, row);
    if (block.columns.step[1] == 0 && block.columns.step[2] == 0) {
      const Vec same = arithmetic_of<kOp>(splat(*a), splat(*b));
      for (int64_t i = 0; i < count; i += kLanes) store_up_to(out + i, same, count - i);
    } else if (block.columns.step[2] == 0) {
      transform(a, out, count, [y = splat(*b)](Vec x) { return arithmetic_of<kOp>(x, y); });
    } else if (block.columns.step[1] == 0) {
      transform(b, out, count, [x = splat(*a)](Vec y) { return arithmetic_of<kOp>(x, y); });
    } else {
      int64_t i = 0;
      for (; i + kLanes <= count; i += kLanes) store(out + i, arithmetic_of<kOp>(load(a + i), load(b + i)));
      const int64_t rest = count - i;
      if (rest > 0)
        store_partial(out + i, arithmetic_of<kOp>(load_partial(a + i, rest), load_partial(b + i, rest)), rest);
    }
  }
}

// The vector at column `i` of a row whose step is 0 or 1.
WHIMBREL_INLINE Vec columns_from(const float* row, int64_t step, int64_t i, int64_t count) {
  if (step != 0) return load_up_to(row + i, count - i);
  int32_t bits = 0;
  std::memcpy(&bits, row, sizeof bits);
  return as_float(splat_int(bits));
}

template <BinaryOp kOp>
void comparison(const void* left, const void* right, void* result, const WalkBlock& block) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  const Axis columns = block.columns;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    char* out = static_cast<char*>(result) + block.row_start(0, row);
    const float* a = static_cast<const float*>(left) + block.row_start(1, row);
    const float* b = static_cast<const float*>(right) + block.row_start(2, row);
    for (int64_t i = 0; i < columns.size; i += kLanes) {
      const Vec x = columns_from(a, columns.step[1], i, columns.size);
      const Vec y = columns_from(b, columns.step[2], i, columns.size);
      IntVec holds = x == y;
      if constexpr (kOp == BinaryOp::Less) holds = x < y;
      if constexpr (kOp == BinaryOp::LessOrEqual) holds = x <= y;
      const Bytes bytes = __builtin_convertvector(holds & 1, Bytes);
      if (i + kLanes <= columns.size) {
        std::memcpy(out + i, &bytes, kLanes);
      } else {
        std::memcpy(out + i, &bytes, columns.size - i);
      }
    }
  }
}

}  // namespace

BinaryKernel float_kernel(BinaryOp op) {
  switch (op) {
    case BinaryOp::Add:
      return arithmetic<BinaryOp::Add>;
    case BinaryOp::Sub:
      return arithmetic<BinaryOp::Sub>;
    case BinaryOp::Mul:
      return arithmetic<BinaryOp::Mul>;
    case BinaryOp::Div:
      return arithmetic<BinaryOp::Div>;
    case BinaryOp::Min:
      return arithmetic<BinaryOp::Min>;
    case BinaryOp::Max:
      return arithmetic<BinaryOp::Max>;
    case BinaryOp::PRelu:
      return arithmetic<BinaryOp::PRelu>;
    case BinaryOp::Equal:
      return comparison<BinaryOp::Equal>;
    case BinaryOp::Less:
      return comparison<BinaryOp::Less>;
    case BinaryOp::LessOrEqual:
      return comparison<BinaryOp::LessOrEqual>;
    default:
      return nullptr;
  }
}

void select_words(const uint8_t* condition, const void* left, const void* right, void* result, const WalkBlock& block) {
  const Axis columns = block.columns;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    float* out = static_cast<float*>(result) + block.row_start(0, row);
    const float* a = static_cast<const float*>(left) + block.row_start(1, row);
    const float* b = static_cast<const float*>(right) + block.row_start(2, row);
    const uint8_t* chosen = condition + block.row_start(3, row);
    for (int64_t i = 0; i < columns.size; i += kLanes) {
      IntVec mask = splat_int(*chosen);
      if (columns.step[3] != 0 && i + kLanes <= columns.size) {
        mask = load_bytes(chosen + i);
      } else if (columns.step[3] != 0) {
        uint8_t rest[kLanes] = {};
        std::memcpy(rest, chosen + i, columns.size - i);
        mask = load_bytes(rest);
      }
      const Vec x = columns_from(a, columns.step[1], i, columns.size);
      const Vec y = columns_from(b, columns.step[2], i, columns.size);
      store_up_to(out + i, mask != 0 ? x : y, columns.size - i);
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(float_kernel, decltype(float_kernel))
WHIMBREL_SIMD_DECLARE(select_words, decltype(select_words))

BinaryKernel float_kernel(BinaryOp op) { return WHIMBREL_SIMD_PICK(float_kernel)(op); }

void select_words(const uint8_t* condition, const void* a, const void* b, void* out, const WalkBlock& block) {
  WHIMBREL_SIMD_PICK(select_words)(condition, a, b, out, block);
}

}  // namespace whimbrel::cpu
#endif
