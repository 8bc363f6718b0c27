// Products and convolutions for types other than float32 and bytes. Nothing is packed ahead of the run.
#pragma once

#include "base/threads/compute.h"
#include "cpu/conv/conv.h"
#include "whimbrel/element_type.h"

namespace whimbrel::cpu {

template <class T>
struct PlainMatrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

// out[rows, columns] = a * b, for float64 and for integers of 32 and 64 bits, which wrap.
struct PlainProduct {
  ElementType type;
  PlainMatrix<void> a;
  PlainMatrix<void> b;
  void* out;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  // For float64 only: each term is (a - b)^2 and not a * b.
  bool sums_squared_differences = false;
};

void plain_product(const PlainProduct& product, const Compute& compute);

// With the channels first, and weights as PackedConv takes them. `bias` may be null.
void plain_conv(const ConvSpec& spec, const ConvShape& shape, const double* in, const double* weights,
                const double* bias, double* out, const Compute& compute);

}  // namespace whimbrel::cpu
