#pragma once

#include <array>

#include "cpu/recurrent/recurrent.h"
#include "ops/operator.h"

namespace whimbrel {

// All of a recurrent operator but its two weight inputs, whose form is the operator's own. The other inputs, the
// outputs and the attributes are those of ONNX's RNN, GRU or LSTM.
class RecurrentLayer {
 public:
  enum Input { kX, kInputWeights, kHiddenWeights, kBias, kLengths, kInitialHidden, kInitialMemory, kPeepholes };

  RecurrentLayer(Attributes& attributes, cpu::CellKind kind);

  int64_t directions() const { return direction_ == Direction::Both ? 2 : 1; }
  bool is_reversed() const { return direction_ == Direction::Reverse; }
  bool is_batch_first() const { return batch_first_; }
  const cpu::Cell& cell(int direction) const { return cells_[direction]; }
  int64_t gates() const { return static_cast<int64_t>(kind_); }
  // Whether it needs Projections::candidate.
  bool splits_hidden_weights() const { return kind_ == cpu::CellKind::Gru && !cells_[0].linear_before_reset; }

  // Gives the outputs their type; it comes before any question about a shape.
  static void infer_types(Inference& io);
  // Takes the weights' shapes as [directions, gates * hidden size, depth].
  void infer_shapes(Inference& io, const Dims& input_weights, const Dims& hidden_weights) const;

  // For float and double, with the projections of each direction.
  template <class T>
  void run(Call& io, int64_t hidden_size, const std::array<cpu::Projections<T>, 2>& projections) const;

 private:
  enum class Direction { Forward, Reverse, Both };

  void read_functions(Attributes& attributes);

  cpu::CellKind kind_;
  Direction direction_;
  bool batch_first_;
  std::optional<int64_t> hidden_size_;
  std::array<cpu::Cell, 2> cells_;
};

}  // namespace whimbrel
