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
    default:
      return nullptr;
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(float_kernel, decltype(float_kernel))

BinaryKernel float_kernel(BinaryOp op) { return WHIMBREL_SIMD_PICK(float_kernel)(op); }

}  // namespace whimbrel::cpu
#endif
