// Products and convolutions of 8-bit integers. Their sums are exact, or the call throws InvalidArgument; results are
// the same bit for bit on every CPU and at every thread count, up to the rounding of an activation function.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/memory/buffer.h"
#include "base/threads/compute.h"
#include "cpu/conv/conv.h"
#include "cpu/gemm/product_kernel.h"
#include "cpu/int8/codes.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

// The integer kernels share one driver and packer, and differ in the instruction that multiplies.
struct IntegerKernel {
  CpuFeatures needs;
  // How weights and activations are laid out for that instruction.
  Dot dot;
  // Whether its 16-bit sums can saturate, so that it is exact only within bounds: see bounded_tile.h.
  bool needs_bounds = false;
};

// The first in the table that the active CPU features allow.
const IntegerKernel& best_integer_kernel();
inline Dot best_dot() { return best_integer_kernel().dot; }

inline constexpr int64_t kIntegerTileRows = 6;

inline TileShape integer_tile() {
  const int64_t lanes = lanes_of(active_variant());
  return {kIntegerTileRows, lanes * tile_vectors_of(active_variant()), lanes};
}

inline constexpr int64_t kStretchBytes = 32;
inline constexpr int64_t kMostStretches = 512;

// The weight of output channel n, input channel c (of its group) and tap t is at
// n * column_stride + c * channel_stride + t.
struct IntegerSource {
  const void* data = nullptr;
  bool is_signed = true;
  int64_t column_stride = 0;
  int64_t channel_stride = 0;
};

// Weights in the order in which the tiles read them, still one byte each. A matrix [depth, columns] is a convolution of
// one tap. They are immutable, so any number of threads may multiply by them.
//
// A group's columns are cut into panels as in gemm/block.h. The depth is cut into runs that are contiguous in the
// input, each padded with zeros to whole dot products, and a panel holds one dot product's bytes of each column in
// turn.
class IntegerWeights {
 public:
  // Bounds on kStretchBytes of a panel's depth, for bounded_tile.h.
  struct Stretch {
    // The largest norm of the weights that one 16-bit sum meets: of them all, and of those of one sign.
    uint16_t norms[2];
    // No sum of two products saturates with codes up to this.
    uint16_t safe_code;
  };

  IntegerWeights(const ConvSpec& spec, const IntegerSource& source, Dot dot = best_dot(),
                 const Compute& compute = Compute::single());

  const ConvSpec& spec() const { return spec_; }
  Dot dot() const { return dot_; }
  // Whether products of many rows run on AMX.
  bool suits_amx() const { return suits_amx_; }
  // A depthwise convolution is packed as one group whose columns are the channels, with one weight for each tap.
  bool is_depthwise() const { return depthwise_; }
  int64_t groups() const { return depthwise_ ? 1 : spec_.groups; }
  int64_t group_columns() const { return spec_.out_channels / groups(); }
  int64_t depth() const { return runs_ * run_length_; }
  int64_t runs() const { return runs_; }
  int64_t run_length() const { return run_length_; }
  int64_t taps_in_run() const { return taps_in_run_; }
  // The bytes of one column.
  int64_t padded_depth() const;
  const int8_t* panels(int64_t group) const { return panels_.data<int8_t>() + group_offset(group); }
  // The stretches in one panel. 0 unless the kernel needs their bounds to avoid saturation (AVX2 without VNNI).
  int64_t stretch_count() const { return stretches_.empty() ? 0 : runs_ * ((run_length_ - 1) / kStretchBytes + 1); }
  const Stretch* stretches(int64_t group, int64_t column) const;
  // What was taken off each weight to make it signed.
  int32_t shift() const { return shift_; }
  // The sum of each column's weights, after the shift.
  std::span<const int32_t> column_sums() const { return column_sums_; }

 private:
  int64_t step_bytes() const { return depthwise_ ? 1 : static_cast<int64_t>(dot_); }
  int64_t group_offset(int64_t group) const;
  void pack(const IntegerSource& source, const Compute& compute);
  bool bound_stretches();
  void pack_panel(const IntegerSource& source, int64_t first, int64_t columns, int8_t* panel);

  ConvSpec spec_;
  bool depthwise_;
  Dot dot_;
  int64_t taps_in_run_;
  int64_t runs_;
  int64_t run_length_;
  int32_t shift_;
  bool suits_amx_ = false;
  Buffer panels_;
  std::vector<int32_t> column_sums_;
  std::vector<Stretch> stretches_;
};

// sum = (x - x_zero) * (w - w_zero) + integer_bias, and
// out = sum for Int32, epilogue(sum * (x_scale * scale)) for Float32, or the codes of that for UInt8 and Int8.
//
// Each list is empty (for 0, or a scale of 1), has one value, or has one for each row (of x) or column. Only a matrix
// product can have one for each row. Tensors are dense and channels-last, and the residual has the output's shape.
struct IntegerProduct {
  const void* x = nullptr;
  ElementType x_type = ElementType::UInt8;  // Float32 is quantized to uint8 on the way.
  std::span<const float> x_scale = {};
  std::span<const int32_t> x_zero = {};

  std::span<const int32_t> w_zero = {};
  std::span<const int32_t> integer_bias = {};
  std::span<const float> scale = {};
  Epilogue epilogue = {};

  void* out = nullptr;
  ElementType out_type = ElementType::Int32;
  float out_scale = 1;
  int32_t out_zero = 0;
};

void integer_conv(const IntegerWeights& weights, const ConvShape& shape, const IntegerProduct& product,
                  const Compute& compute);

inline void integer_gemm(const IntegerWeights& weights, int64_t rows, const IntegerProduct& product,
                         const Compute& compute) {
  integer_conv(weights, {.batch = 1, .input = {1, 1, rows}, .output = {1, 1, rows}}, product, compute);
}

}  // namespace whimbrel::cpu
