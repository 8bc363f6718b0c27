// Several element-wise functions as one pass over memory.
#pragma once

#include <array>
#include <span>
#include <variant>
#include <vector>

#include "cpu/elementwise/binary.h"
#include "cpu/elementwise/unary.h"
#include "cpu/reduce/reduce.h"

namespace whimbrel::cpu {

inline constexpr int kMostChainInputs = 12;
inline constexpr int kMostChainSteps = 20;

// a * b + c, rounded twice like the two operations that it stands for.
struct MultiplyAdd {};

struct ChainStep {
  // A BinaryOp is one of those up to PRelu.
  using Function = std::variant<BinaryOp, MultiplyAdd, Unary, Activation>;

  Function function;
  // The chain's inputs are numbered first, and then the results of its steps. Spare operands are 0.
  std::array<int, 3> operands{};
};

// It takes a tile that fits the L1 cache through all the steps, so their results never reach memory.
class Chain {
 public:
  Chain(int inputs, std::vector<ChainStep> steps);

  // The inputs are float32, and are broadcast to the shape of `out`, which may be one of them. It gets the result of
  // the last step.
  void run(std::span<const Tensor* const> inputs, Tensor& out, const Compute& compute) const;

  // Folds the axes from `first` up to `end` of a result of that shape, which never reaches memory as a whole.
  void reduce(std::span<const Tensor* const> inputs, const Shape& shape, Reduction kind, int first, int end, bool mean,
              float* out, const Compute& compute) const;

 private:
  class Cursor;

  int inputs_;
  std::vector<ChainStep> steps_;
  // The buffer that holds each step's result, but for the last.
  std::array<int, kMostChainSteps> buffer_of_{};
  int buffers_ = 0;
};

// The vectorised parts. `values` has the inputs' tiles, followed by the place for each step's result.
void run_chain_steps(std::span<const ChainStep> steps, float* const* values, int inputs, int64_t count);
// Writes a dense tile from a source whose step from column to column is 0 or 1.
void spread_tile(const float* source, int64_t row_step, int64_t column_step, int64_t rows, int64_t columns,
                 float* tile);

}  // namespace whimbrel::cpu
