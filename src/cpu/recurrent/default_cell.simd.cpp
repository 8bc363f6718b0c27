#include "cpu/recurrent/cell.h"
#include "cpu/simd/math.h"

WHIMBREL_SIMD_BEGIN

namespace {

// The input of gate `index` of `gates`, for the units from `unit` on.
WHIMBREL_INLINE Vec gate_sum(const CellRow<float>& row, int64_t size, Vec clip, int64_t index, int64_t gates,
                             int64_t unit) {
  const int64_t at = index * size + unit;
  const int64_t left = size - unit;
  const Vec bias = load_up_to(row.bias + at, left) + load_up_to(row.bias + gates * size + at, left);
  return clamp(load_up_to(row.gates + at, left) + load_up_to(row.recurrent + at, left) + bias, -clip, clip);
}

}  // namespace

void lstm_vectors(const Cell& cell, const CellRow<float>& row) {
  const int64_t size = cell.size;
  const Vec clip = splat(cell.clip);
  // Two loops keep the chains of dependent instructions short enough to overlap.
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec input = sigmoid(gate_sum(row, size, clip, 0, 4, i));
    const Vec forget = sigmoid(gate_sum(row, size, clip, 2, 4, i));
    const Vec candidate = tanh(gate_sum(row, size, clip, 3, 4, i));
    store_up_to(row.memory + i, fma(forget, load_up_to(row.memory + i, size - i), input * candidate), size - i);
  }
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec output = sigmoid(gate_sum(row, size, clip, 1, 4, i));
    store_up_to(row.hidden + i, output * tanh(load_up_to(row.memory + i, size - i)), size - i);
  }
}

void gru_gate_vectors(const Cell& cell, const CellRow<float>& row) {
  const int64_t size = cell.size;
  const Vec clip = splat(cell.clip);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Vec update = sigmoid(gate_sum(row, size, clip, 0, 3, i));
    const Vec reset = sigmoid(gate_sum(row, size, clip, 1, 3, i));
    store_up_to(row.gates + i, update, size - i);
    store_up_to(row.gates + size + i, reset, size - i);
    store_up_to(row.memory + i, reset * load_up_to(row.hidden + i, size - i), size - i);
  }
}

void gru_update_vectors(const Cell& cell, const CellRow<float>& row) {
  const int64_t size = cell.size;
  const Vec clip = splat(cell.clip);
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t left = size - i;
    Vec carried = load_up_to(row.recurrent + i, left) + load_up_to(row.bias + 5 * size + i, left);
    if (cell.linear_before_reset) carried *= load_up_to(row.gates + size + i, left);
    const Vec sum = load_up_to(row.gates + 2 * size + i, left) + load_up_to(row.bias + 2 * size + i, left) + carried;
    const Vec update = load_up_to(row.gates + i, left);
    const Vec kept = update * load_up_to(row.hidden + i, left);
    store_up_to(row.hidden + i, fma(1 - update, tanh(clamp(sum, -clip, clip)), kept), left);
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(lstm_vectors, decltype(default_lstm_step))
WHIMBREL_SIMD_DECLARE(gru_gate_vectors, decltype(default_gru_gates))
WHIMBREL_SIMD_DECLARE(gru_update_vectors, decltype(default_gru_update))

void default_lstm_step(const Cell& cell, const CellRow<float>& row) { WHIMBREL_SIMD_PICK(lstm_vectors)(cell, row); }
void default_gru_gates(const Cell& cell, const CellRow<float>& row) { WHIMBREL_SIMD_PICK(gru_gate_vectors)(cell, row); }
void default_gru_update(const Cell& cell, const CellRow<float>& row) {
  WHIMBREL_SIMD_PICK(gru_update_vectors)(cell, row);
}

}  // namespace whimbrel::cpu
#endif
