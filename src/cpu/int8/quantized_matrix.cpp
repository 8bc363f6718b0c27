#include "cpu/int8/quantized_matrix.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/mix.h"
#include "base/threads/denormals.h"
#include "cpu/gemm/block.h"
#include "cpu/int8/rotation.h"

namespace whimbrel::cpu {
namespace {

constexpr int32_t kCodeZero = 128;
// Columns are read so many at a time, as rows.
constexpr int64_t kColumnsAtOnce = 32;

// Gives each column in turn as contiguous floats, without the scales.
void for_each_column(const Weights& weights, int64_t first, int64_t count,
                     FunctionRef<void(int64_t, const float*)> visit) {
  std::vector<float> columns(std::min(kColumnsAtOnce, count) * weights.depth);
  for (const int64_t end = first + count; first < end; first += kColumnsAtOnce) {
    const Weights part = weights.column_range(first, std::min(kColumnsAtOnce, end - first));
    copy_scaled({part.source.data, part.source.column_stride, part.source.row_stride}, part.columns, part.depth, 1,
                columns.data(), part.depth);
    for (int64_t i = 0; i < part.columns; ++i) visit(first + i, columns.data() + i * part.depth);
  }
}

// The balance or its inverse, with what makes each block's transform orthogonal, and with fixed random signs. Without
// those, activations of one sign would pile up in each block's first output.
std::vector<float> rotation_factors(std::span<const float> balance, bool inverts) {
  const int64_t padded = round_up(std::ssize(balance), kSmallestRotation);
  std::vector<float> factors(padded);
  for (int64_t first = 0, size = 0; first < padded; first += size) {
    size = rotation_size(padded - first);
    for (int64_t k = first; k < std::min(first + size, std::ssize(balance)); ++k) {
      const float sign = mix(1, static_cast<uint64_t>(k)) >> 63 != 0 ? -1 : 1;
      factors[k] = sign * (inverts ? 1 / balance[k] : balance[k]) / std::sqrt(static_cast<float>(size));
    }
  }
  return factors;
}

IntegerWeights quantize_columns(const Weights& weights, std::span<const float> balance, std::span<float> scales,
                                const Compute& compute) {
  const std::vector<float> factors = rotation_factors(balance, true);
  const int64_t padded = std::ssize(factors);
  Buffer codes(padded * weights.columns);
  pack_in_parallel(weights.depth, weights.columns, kColumnsAtOnce, compute, [&](int64_t first, int64_t count) {
    const FlushDenormals flush;
    std::vector<float> work(padded);
    for_each_column(weights, first, count, [&](int64_t column, const float* values) {
      scales[column] =
          rotate_to_codes(values, weights.depth, factors.data(), work.data(), codes.data<uint8_t>() + column * padded) *
          weights.scale * (weights.column_scales != nullptr ? weights.column_scales[column] : 1);
    });
  });
  // Rotated factors fill their range, so no bound could keep a byte product from saturating.
  const Dot dot = best_integer_kernel().needs_bounds ? Dot::Words : best_dot();
  return {{padded, weights.columns}, {codes.data(), false, padded, 1}, dot, compute};
}

}  // namespace

void WeightSurvey::add(const Weights& weights, const Compute& compute) {
  // Sums are kept apart by pieces that depend on the shape alone, so they do not depend on the number of threads.
  constexpr int64_t kMostPieces = 32;
  const int64_t piece_columns = round_up(divide_up(weights.columns, kMostPieces), kColumnsAtOnce);
  const int64_t pieces = divide_up(weights.columns, piece_columns);
  const int64_t depth = weights.depth;
  std::vector<float> squares(pieces * depth);
  std::vector<uint8_t> has_negative(pieces);
  compute.parallel_for(pieces, [&](int64_t piece, int /*worker*/) {
    const FlushDenormals flush;
    const int64_t first = piece * piece_columns;
    for_each_column(weights, first, std::min(piece_columns, weights.columns - first),
                    [&](int64_t, const float* values) {
                      add_squares(values, &squares[piece * depth], depth);
                      if (has_negative[piece] == 0 && find_range(values, depth).low < 0) has_negative[piece] = 1;
                    });
  });
  squares_.resize(depth);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    for (int64_t k = 0; k < depth; ++k) squares_[k] += squares[piece * depth + k];
  }
  suits_8_bits_ &=
      std::ranges::count(has_negative, 1) > 0 && std::isnormal(std::reduce(squares_.begin(), squares_.end()));
}

std::vector<float> WeightSurvey::balance() const {
  // A channel whose weights are all zero, or nearly, must not make them huge.
  constexpr double kLeastShare = 1e-8;
  const double mean = std::reduce(squares_.begin(), squares_.end()) / static_cast<double>(squares_.size());
  std::vector<float> factors;
  for (const double square : squares_)
    factors.push_back(static_cast<float>(std::sqrt(std::sqrt(std::max(square / mean, kLeastShare)))));
  return factors;
}

QuantizedMatrix::QuantizedMatrix(const Weights& weights, std::span<const float> balance, const Compute& compute)
    : depth_(weights.depth),
      factors_(rotation_factors(balance, false)),
      scales_(weights.columns),
      codes_(quantize_columns(weights, balance, scales_, compute)) {}

QuantizedRows::QuantizedRows(const float* a, int64_t rows, const QuantizedMatrix& like, const Compute& compute)
    : codes_(compute.scratch<uint8_t>(rows * like.codes_.depth())), scales_(compute.scratch<float>(rows)) {
  constexpr int64_t kGrain = 8192;
  const int64_t padded = like.codes_.depth();
  const Scratch<float> work = compute.scratch<float>(compute.threads() * padded);
  compute.parallel_ranges(rows, divide_up(kGrain, padded), [&](int64_t row, int64_t end, int worker) {
    const FlushDenormals flush;
    for (; row < end; ++row) {
      scales_[row] = rotate_to_codes(a + row * like.depth(), like.depth(), like.factors_.data(), &work[worker * padded],
                                     &codes_[row * padded]);
    }
  });
}

void QuantizedRows::multiply(const QuantizedMatrix& b, float* out, const Epilogue& epilogue,
                             const Compute& compute) const {
  integer_gemm(b.codes_, std::ssize(scales_),
               {.x = codes_.data(),
                .x_scale = scales_.span(),
                .x_zero = {&kCodeZero, 1},
                .w_zero = {&kCodeZero, 1},
                .scale = b.scales_,
                .epilogue = epilogue,
                .out = out,
                .out_type = ElementType::Float32},
               compute);
}

}  // namespace whimbrel::cpu
