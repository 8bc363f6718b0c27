#version 450
#extension GL_GOOGLE_include_directive : require
// One step of an LSTM in one direction, from the projections of the whole input and of the hidden state.
#include "kernel.glsl"
#include "activations.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count, size, steps, step, direction, flags;
  int x_time, x_batch;           // In rows of the input's projection.
  int y_first, y_time, y_batch;  // In elements of the sequence.
  float clip;
} p;

layout(binding = 0) writeonly buffer Hidden { float hidden[]; };
layout(binding = 1) buffer Memory { float memory[]; };
layout(binding = 2) writeonly buffer Sequence { float sequence[]; };
layout(binding = 3) readonly buffer Projected { float projected[]; };
layout(binding = 4) readonly buffer Recurrent { float recurrent[]; };
layout(binding = 5) readonly buffer Biases { float biases[]; };
layout(binding = 6) readonly buffer Peepholes { float peepholes[]; };
layout(binding = 7) readonly buffer Lengths { int lengths[]; };

int batch, unit, time;

bool has(int flag) { return (p.flags & flag) != 0; }

// The gates are input, output, forget and candidate, and all but the last may look at the cell.
float gate(int which, float cell) {
  int at = which * p.size + unit;
  float sum = projected[(time * p.x_time + batch * p.x_batch) * 4 * p.size + at] + recurrent[batch * 4 * p.size + at];
  if (has(kLstmBias)) sum += biases[p.direction * 8 * p.size + at] + biases[(p.direction * 8 + 4) * p.size + at];
  if (has(kLstmPeepholes) && which < 3) sum += peepholes[p.direction * 3 * p.size + at] * cell;
  return smaller(larger(sum, -p.clip), p.clip);
}

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  batch = index / p.size;
  unit = index - batch * p.size;
  int length = has(kLstmLengths) ? lengths[batch] : p.steps;
  time = has(kLstmReverse) && p.step < length ? length - 1 - p.step : p.step;
  float state = 0.0;
  if (p.step < length) {
    float cell = memory[index];
    float admitted = sigmoid(gate(0, cell));
    float kept = has(kLstmCoupled) ? 1.0 - admitted : sigmoid(gate(2, cell));
    cell = kept * cell + admitted * hyperbolic_tangent(gate(3, cell));
    state = sigmoid(gate(1, cell)) * hyperbolic_tangent(cell);
    memory[index] = cell;
    hidden[index] = state;
  } else if (length == 0) {
    memory[index] = 0.0;
    hidden[index] = 0.0;
  }
  if (has(kLstmSequence)) sequence[p.y_first + time * p.y_time + batch * p.y_batch + unit] = state;
}
