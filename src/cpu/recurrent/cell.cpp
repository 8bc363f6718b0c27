#include "cpu/recurrent/cell.h"

#include <algorithm>
#include <cmath>

#include "cpu/activation/activation.h"

namespace whimbrel::cpu {
namespace {

double evaluate(const GateFunction& function, double x) {
  const double alpha = function.alpha;
  const double beta = function.beta;
  switch (function.kind) {
    case GateFunction::Relu:
      return x < 0 ? 0 : x;
    case GateFunction::Tanh:
      return std::tanh(x);
    case GateFunction::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case GateFunction::Affine:
      return alpha * x + beta;
    case GateFunction::LeakyRelu:
      return x < 0 ? alpha * x : x;
    case GateFunction::ThresholdedRelu:
      return x < alpha ? 0 : x;
    case GateFunction::ScaledTanh:
      return alpha * std::tanh(beta * x);
    case GateFunction::HardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case GateFunction::Elu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case GateFunction::Softsign:
      return x / (1 + std::abs(x));
    case GateFunction::Softplus:
      break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

template <class T>
void apply(const GateFunction& function, const T* in, T* out, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    const ActivationKind kind = function.kind == GateFunction::Tanh          ? ActivationKind::Tanh
                                : function.kind == GateFunction::Sigmoid     ? ActivationKind::Sigmoid
                                : function.kind == GateFunction::Relu        ? ActivationKind::Relu
                                : function.kind == GateFunction::HardSigmoid ? ActivationKind::HardSigmoid
                                                                             : ActivationKind::None;
    if (kind != ActivationKind::None) return activate({kind, function.alpha, function.beta}, in, out, count);
  }
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(evaluate(function, in[i]));
}

// Completes gate `index` of `gates` in place, with `peephole` times the cell state where there is one.
template <class T>
T* finish_gate(const Cell& cell, const CellRow<T>& row, int64_t index, int64_t gates, const GateFunction& function,
               const T* peephole = nullptr) {
  const int64_t first = index * cell.size;
  const T* hidden_bias = row.bias + gates * cell.size;
  for (int64_t i = first; i < first + cell.size; ++i) {
    T sum = row.gates[i] + row.recurrent[i] + row.bias[i] + hidden_bias[i];
    if (peephole != nullptr) sum += peephole[i] * row.memory[i - first];
    row.gates[i] = std::clamp<T>(sum, -cell.clip, cell.clip);
  }
  apply(function, row.gates + first, row.gates + first, cell.size);
  return row.gates + first;
}

}  // namespace

template <class T>
void rnn_step(const Cell& cell, const CellRow<T>& row) {
  std::copy_n(finish_gate(cell, row, 0, 1, cell.f), cell.size, row.hidden);
}

template <class T>
void lstm_step(const Cell& cell, const CellRow<T>& row) {
  const T* input = finish_gate(cell, row, 0, 4, cell.f, row.peepholes);
  const T* forget = finish_gate(cell, row, 2, 4, cell.f, row.peepholes);
  const T* candidate = finish_gate(cell, row, 3, 4, cell.g);
  for (int64_t i = 0; i < cell.size; ++i)
    row.memory[i] = (cell.input_forget ? 1 - input[i] : forget[i]) * row.memory[i] + input[i] * candidate[i];
  const T* output = finish_gate(cell, row, 1, 4, cell.f, row.peepholes);
  apply(cell.h, row.memory, row.hidden, cell.size);
  for (int64_t i = 0; i < cell.size; ++i) row.hidden[i] *= output[i];
}

template <class T>
void gru_gates(const Cell& cell, const CellRow<T>& row) {
  finish_gate(cell, row, 0, 3, cell.f);
  const T* reset = finish_gate(cell, row, 1, 3, cell.f);
  for (int64_t i = 0; i < cell.size; ++i) row.memory[i] = reset[i] * row.hidden[i];
}

template <class T>
void gru_update(const Cell& cell, const CellRow<T>& row) {
  const int64_t size = cell.size;
  T* candidate = row.gates + 2 * size;
  for (int64_t i = 0; i < size; ++i) {
    const T carried =
        (row.recurrent[i] + row.bias[5 * size + i]) * (cell.linear_before_reset ? row.gates[size + i] : 1);
    candidate[i] = std::clamp<T>(candidate[i] + row.bias[2 * size + i] + carried, -cell.clip, cell.clip);
  }
  apply(cell.g, candidate, candidate, size);
  for (int64_t i = 0; i < size; ++i) row.hidden[i] = (1 - row.gates[i]) * candidate[i] + row.gates[i] * row.hidden[i];
}

template void rnn_step(const Cell&, const CellRow<float>&);
template void rnn_step(const Cell&, const CellRow<double>&);
template void lstm_step(const Cell&, const CellRow<float>&);
template void lstm_step(const Cell&, const CellRow<double>&);
template void gru_gates(const Cell&, const CellRow<float>&);
template void gru_gates(const Cell&, const CellRow<double>&);
template void gru_update(const Cell&, const CellRow<float>&);
template void gru_update(const Cell&, const CellRow<double>&);

}  // namespace whimbrel::cpu
