// Products of floats that run in 8 bits, with no calibration: weights have a scale for each column, and activations get
// one for each row as they come. So a row's result never depends on another row. See rotation.h for large channels.
#pragma once

#include <span>
#include <vector>

#include "cpu/int8/integer_product.h"

namespace whimbrel::cpu {

// Looks at the matrices that share a left factor, to tell whether they suit 8 bits, and how to balance their channels.
class WeightSurvey {
 public:
  // All have one depth.
  void add(const Weights& weights, const Compute& compute);

  // False for weights that are not finite, and for a matrix without a negative weight. That is a bank of filters or the
  // like, whose small results must not drown in the rounding of its large ones.
  bool suits_8_bits() const { return suits_8_bits_; }

  // What each channel of the activations is multiplied by, and its weights divided by. A channel with large weights
  // so hands half of its excess, in bits, to the activations.
  std::vector<float> balance() const;

 private:
  std::vector<double> squares_;
  bool suits_8_bits_ = true;
};

// It is immutable, so any number of threads may multiply by it.
class QuantizedMatrix {
 public:
  QuantizedMatrix(const Weights& weights, std::span<const float> balance, const Compute& compute);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return std::ssize(scales_); }

 private:
  friend class QuantizedRows;

  int64_t depth_;
  // What rotate_to_codes() takes for the activations.
  std::vector<float> factors_;
  std::vector<float> scales_;
  IntegerWeights codes_;
};

// A dense left factor, quantized for all matrices that have the same balance as `like`.
class QuantizedRows {
 public:
  QuantizedRows(const float* a, int64_t rows, const QuantizedMatrix& like, const Compute& compute);

  // out[rows, columns] = epilogue(rows * b), both dense. A row with an infinity or a NaN gives NaN throughout. Results
  // are the same bit for bit at every thread count.
  void multiply(const QuantizedMatrix& b, float* out, const Epilogue& epilogue, const Compute& compute) const;

 private:
  Scratch<uint8_t> codes_;
  Scratch<float> scales_;
};

}  // namespace whimbrel::cpu
