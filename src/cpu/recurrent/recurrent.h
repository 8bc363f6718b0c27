#pragma once

#include <span>

#include "cpu/recurrent/cell.h"
#include "cpu/recurrent/projection.h"

namespace whimbrel::cpu {

// The value is the number of gates.
enum class CellKind : uint8_t { Rnn = 1, Gru = 3, Lstm = 4 };

template <class T>
struct Projections {
  const Projection<T>* input = nullptr;
  const Projection<T>* hidden = nullptr;
  // A GRU without linear_before_reset has the weights of its third gate here, and not in `hidden`.
  const Projection<T>* candidate = nullptr;
};

template <class T>
struct Direction {
  Cell cell = {};
  bool reverse = false;
  Projections<T> projections = {};
  const T* bias = nullptr;  // As in CellRow, but may be null.
  const T* peepholes = nullptr;
};

// Tensors are laid out as ONNX's LSTM has them. Every pointer but `x` may be null.
template <class T>
struct Recurrence {
  CellKind kind = CellKind::Rnn;
  bool batch_first = false;
  int64_t steps = 0;
  int64_t batch = 0;
  const T* x = nullptr;
  const int32_t* lengths = nullptr;  // From 0 to `steps`.
  const T* initial_hidden = nullptr;
  const T* initial_memory = nullptr;
  T* y = nullptr;
  T* last_hidden = nullptr;
  T* last_memory = nullptr;
};

// For float and double, and one or two directions.
template <class T>
void recur(const Recurrence<T>& layer, std::span<const Direction<T>> directions, Compute& compute);

}  // namespace whimbrel::cpu
