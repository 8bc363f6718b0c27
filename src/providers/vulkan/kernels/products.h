// Products of floats, or of packed codes: int32 words of four unsigned codes along the depth, whose sums are int32.
#pragma once

#include "cpu/activation/activation.h"
#include "ops/linear/conv_geometry.h"
#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

struct Factor {
  Tensor data;
  // Of codes, if they have any: one, or one for each row of the left factor or column of the right, as they were
  // before packing made them unsigned.
  Tensor zeros = {};
  bool is_signed = false;
  // Of a right factor that pack_blocks() made.
  struct Blocks {
    int64_t bits = 0;
    int64_t length = 0;
    bool has_own_zeros = false;
  } blocks = {};
};

// What follows sums of floats: activation(sum * scale + bias + residual).
struct Epilogue {
  // One for each column or filter.
  Tensor scale = {};
  Tensor bias = {};
  // Laid out as the result.
  Tensor residual = {};
  cpu::Activation activation = {};
};

// Where matrices lie in a tensor: the steps along each axis of the batch, then from row to row and column to column.
struct Layout {
  Shape steps;
  int64_t first = 0;
};

struct Product {
  Shape batch;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Layout a;
  Layout b;
  Layout out;
  float factor = 1;
};

// Of dense factors by NumPy's rules, and the shape of the result.
std::pair<Product, Shape> dense_product(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b);

Tensor multiply(const Launch& launch, Product product, const Factor& a, const Factor& b, const Shape& shape,
                const Epilogue& epilogue = {});

// Runs a node with the inputs of FusedEpilogue, whose sums have that shape.
void run_with_epilogue(const Launch& launch, const Shape& sums, const cpu::Activation& activation,
                       FunctionRef<Tensor(const Epilogue&)> compute);

// With channels first. The shapes are those before any packing. Constant weights have been through pack_filters(),
// unless the convolution is transposed.
Tensor convolve(const Launch& launch, const ConvGeometry& geometry, const Factor& input, const Factor& weights,
                const Epilogue& epilogue = {});

// [filters, depth, taps...] of floats or words becomes [taps, depth, filters], so that a tile loads whole vectors.
Tensor pack_filters(const Tensor& weights);

// Whether the kernels can take a convolution's weights, as far as the load knows them.
bool has_modest_window(const Node& conv);

// Packs codes, or floats that it quantizes to uint8, whose depth is the middle of [outer, depth, inner].
Factor pack_codes(Stream& stream, const Tensor& values, const Shape& parts, const Tensor& scales, const Tensor& zeros);
// The same on the host, for a constant whose depth lies along that axis.
Tensor pack_constant(const Tensor& codes, int axis);

// The scales and uint8 zero points that span each of `rows` equal parts of some floats.
std::pair<Tensor, Tensor> find_code_format(Stream& stream, const Tensor& values, int64_t rows, const std::string& node);

}  // namespace whimbrel::vulkan
