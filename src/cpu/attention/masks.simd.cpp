#include "cpu/attention/masks.h"

#include "cpu/move/walk.h"
#include "cpu/simd/target.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Constant steps let the compiler vectorise it.
template <int kLeftStep, int kRightStep>
void near_row(const uint64_t* a, const uint64_t* b, int64_t distance, bool* __restrict out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t difference = a[i * kLeftStep] - b[i * kRightStep];
    out[i] = static_cast<int64_t>(static_cast<int64_t>(difference) < 0 ? 0 - difference : difference) <= distance;
  }
}

}  // namespace

void near_block(const uint64_t* a, const uint64_t* b, int64_t distance, bool* out, const WalkBlock& block) {
  const Offsets& step = block.columns.step;
  const auto kernel = step[1] == 0 ? (step[2] == 0 ? near_row<0, 0> : near_row<0, 1>)
                                   : (step[2] == 0 ? near_row<1, 0> : near_row<1, 1>);
  for (int64_t row = 0; row < block.rows.size; ++row) {
    kernel(a + block.row_start(1, row), b + block.row_start(2, row), distance, out + block.row_start(0, row),
           block.columns.size);
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(near_block, decltype(portable::near_block))

void near(const Tensor& a, const Tensor& b, int64_t distance, Tensor& out, const Compute& compute) {
  Walk(out.shape(), {&a.shape(), &b.shape()}).for_each_block(compute, [&](const WalkBlock& block) {
    WHIMBREL_SIMD_PICK(near_block)
    (static_cast<const uint64_t*>(a.raw_data()), static_cast<const uint64_t*>(b.raw_data()), distance, out.data<bool>(),
     block);
  });
}

}  // namespace whimbrel::cpu
#endif
