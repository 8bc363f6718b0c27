// What a recurrent layer does to one row between its matrix products. Gates are in ONNX's order.
#pragma once

#include <cstdint>
#include <limits>

namespace whimbrel::cpu {

struct GateFunction {
  enum Kind : uint8_t {
    Relu,
    Tanh,
    Sigmoid,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
  };

  Kind kind = Tanh;
  float alpha = 0;
  float beta = 0;
};

struct Cell {
  int64_t size = 0;
  GateFunction f = {};
  GateFunction g = {};
  GateFunction h = {};
  // Bounds the input of each gate's function.
  float clip = std::numeric_limits<float>::infinity();
  bool input_forget = false;
  bool linear_before_reset = false;
};

template <class T>
struct CellRow {
  T* gates = nullptr;            // The input's projection, which the cell may overwrite.
  const T* recurrent = nullptr;  // The hidden state's projection, for as many gates as the function reads.
  const T* bias = nullptr;       // For all gates of the input, and then all of the hidden state.
  const T* peepholes = nullptr;  // May be null.
  T* hidden = nullptr;
  T* memory = nullptr;  // An LSTM's cell state; a GRU's hidden state times its reset gate.
};

// These are for float and double, and take any functions.
template <class T>
void rnn_step(const Cell& cell, const CellRow<T>& row);
template <class T>
void lstm_step(const Cell& cell, const CellRow<T>& row);
// A GRU's step has two halves. The first makes the update and reset gates and `memory`; in the second, `recurrent` is
// the candidate's part alone.
template <class T>
void gru_gates(const Cell& cell, const CellRow<T>& row);
template <class T>
void gru_update(const Cell& cell, const CellRow<T>& row);

// The same in one pass of vectors, for the default functions. The first takes neither peepholes nor input_forget.
void default_lstm_step(const Cell& cell, const CellRow<float>& row);
void default_gru_gates(const Cell& cell, const CellRow<float>& row);
void default_gru_update(const Cell& cell, const CellRow<float>& row);

}  // namespace whimbrel::cpu
