// The activations on float64, which is also how other types without a vector kernel are computed.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/activation/activation.h"

namespace whimbrel::cpu {
namespace {

using std::tanh;

double relu(double x) { return x < 0 ? 0 : x; }
double clip(double x, double low, double high) { return std::min(std::max(x, low), high); }
double hard_sigmoid(double x, double slope, double offset) { return clip(slope * x + offset, 0, 1); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double gelu_tanh(double x) { return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }

}  // namespace

double activate(ActivationKind kind, double x, double alpha, double beta) {
#define ACTIVATION(name, formula) \
  if (kind == ActivationKind::name) return formula;
#define SLOW_ACTIVATION ACTIVATION
#include "cpu/activation/activations.inc"
  return x;
}

}  // namespace whimbrel::cpu
