// Vulkan promises little of its own tanh, and has no erf.

float exp_minus_one(float x) {
  if (!(abs(x) < 0.35)) return exponential(x) - 1.0;
  return x * (1.0 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x / 5040))))));
}

float sigmoid(float x) {
  float e = exponential(-abs(x));
  return (x < 0.0 ? e : 1.0) / (1.0 + e);
}

float hyperbolic_tangent(float x) {
  float e = exp_minus_one(-2.0 * abs(x));
  return (x < 0.0 ? e : -e) / (e + 2.0);
}

// 1 - erf(x) for x >= 0: formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7.
float erf_tail(float x) {
  float t = 1.0 / (1.0 + 0.3275911 * x);
  return t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))) *
         exponential(-x * x);
}

float error_function(float x) {
  float s = x * x;
  float series = 1.0 - s * (1.0 / 3 - s * (1.0 / 10 - s * (1.0 / 42 - s * (1.0 / 216 - s / 1320))));
  if (s < 0.25) return 1.128379167 * x * series;
  return (x < 0.0 ? -1.0 : 1.0) * (1.0 - erf_tail(abs(x)));
}

// What the formulas of activations.inc may use, beside sigmoid and tanh.
float relu(float x) { return max(x, 0.0); }
float clip(float x, float low, float high) { return min(max(x, low), high); }
float hard_sigmoid(float x, float slope, float offset) { return clamp(slope * x + offset, 0.0, 1.0); }
float gelu_tanh(float x) { return x * sigmoid(1.595769122 * (x + 0.044715 * x * x * x)); }

float gelu(float x) {
  float tail = 0.5 * erf_tail(abs(x) * 0.707106781);
  return x * (x < 0.0 ? tail : 1.0 - tail);
}

// `kind` is a specialisation constant, so one formula is left in a pipeline.
float activate(int kind, float x, float alpha, float beta) {
  if (is_nan(x)) return x;
  int number = 0;
#define tanh hyperbolic_tangent
#define ACTIVATION(name, formula) if (kind == ++number) return formula;
#define SLOW_ACTIVATION(name, formula) ACTIVATION(name, formula)
#include "cpu/activation/activations.inc"
#undef tanh
  return x;
}
