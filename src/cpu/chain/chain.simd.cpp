#include "cpu/chain/chain.h"

#include "cpu/activation/activate.h"
#include "cpu/elementwise/functions.h"

WHIMBREL_SIMD_BEGIN
namespace {

template <class Function, class... Pointers>
WHIMBREL_INLINE void combine(Function function, float* out, int64_t count, Pointers... in) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    Vec results[4];
    WHIMBREL_UNROLL
    for (int j = 0; j < 4; ++j) results[j] = function(load(in + i + j * kLanes)...);
    WHIMBREL_UNROLL
    for (int j = 0; j < 4; ++j) store(out + i + j * kLanes, results[j]);
  }
  for (; i < count; i += kLanes) store_up_to(out + i, function(load_up_to(in + i, count - i)...), count - i);
}

template <BinaryOp kOp>
void binary_step(const float* a, const float* b, float* out, int64_t count) {
  combine([](Vec x, Vec y) { return arithmetic_of<kOp>(x, y); }, out, count, a, b);
}

// In the order of BinaryOp.
constexpr std::array kBinarySteps{binary_step<BinaryOp::Add>,  binary_step<BinaryOp::Sub>, binary_step<BinaryOp::Mul>,
                                  binary_step<BinaryOp::Div>,  binary_step<BinaryOp::Min>, binary_step<BinaryOp::Max>,
                                  binary_step<BinaryOp::PRelu>};

}  // namespace

void run_chain_steps(std::span<const ChainStep> steps, float* const* values, int inputs, int64_t count) {
  float* const* result = values + inputs;
  for (const ChainStep& step : steps) {
    const float* a = values[step.operands[0]];
    const float* b = values[step.operands[1]];
    float* out = *result++;
    if (const auto* op = std::get_if<BinaryOp>(&step.function)) {
      kBinarySteps[static_cast<int>(*op)](a, b, out, count);
    } else if (const auto* unary = std::get_if<Unary>(&step.function)) {
      apply_unary(*unary, a, out, count);
    } else if (const auto* activation = std::get_if<Activation>(&step.function)) {
      activate_rows(*activation, a, out, 1, count, 0);
    } else {
      combine([](Vec x, Vec y, Vec z) { return x * y + z; }, out, count, a, b, values[step.operands[2]]);
    }
  }
}

void spread_tile(const float* source, int64_t row_step, int64_t column_step, int64_t rows, int64_t columns,
                 float* tile) {
  for (int64_t row = 0; row < rows; ++row, source += row_step, tile += columns) {
    if (column_step == 0) {
      combine([value = splat(*source)] { return value; }, tile, columns);
    } else {
      combine([](Vec x) { return x; }, tile, columns, source);
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(run_chain_steps, decltype(run_chain_steps))
WHIMBREL_SIMD_DECLARE(spread_tile, decltype(spread_tile))

void run_chain_steps(std::span<const ChainStep> steps, float* const* values, int inputs, int64_t count) {
  WHIMBREL_SIMD_PICK(run_chain_steps)(steps, values, inputs, count);
}

void spread_tile(const float* source, int64_t row_step, int64_t column_step, int64_t rows, int64_t columns,
                 float* tile) {
  WHIMBREL_SIMD_PICK(spread_tile)(source, row_step, column_step, rows, columns, tile);
}

}  // namespace whimbrel::cpu
#endif
