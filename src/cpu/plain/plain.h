// Products and convolutions for the types that have no tuned kernel.
#pragma once

#include "base/threads/compute.h"
#include "cpu/conv/conv.h"

namespace whimbrel::cpu {

template <class T>
struct PlainMatrix {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

// out[rows, columns] = a * b, for double, uint32_t and uint64_t. The last two serve signed integers too, and wrap.
template <class T>
void plain_gemm(PlainMatrix<T> a, PlainMatrix<T> b, T* out, int64_t rows, int64_t columns, int64_t depth,
                const Compute& compute);

// With the channels first, and weights as PackedConv takes them. `bias` may be null.
void plain_conv(const ConvSpec& spec, const ConvShape& shape, const double* in, const double* weights,
                const double* bias, double* out, const Compute& compute);

}  // namespace whimbrel::cpu
