#pragma once

#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

// Where a box lies in a tensor. `first` and `steps` count elements.
struct Place {
  Tensor tensor;
  int64_t first = 0;
  Shape steps = Shape(4, 0);
};

void copy_box(Stream& stream, const Shape& box, const Place& from, const Place& to);

// Whether it is a constant that some devices could not bind. The host picks its rows, which are all that is uploaded.
bool is_large_table(const Edge* table);

// A box of a tensor as a dense one, which is a view if it can be.
Tensor extract(Stream& stream, const Tensor& source, const Shape& shape, int64_t first, const Shape& steps);
Tensor transpose(Stream& stream, const Tensor& source, const Shape& order);

// Gives an axis the positions that an int32 table on the host lists. A negative one gets the bits of `fill`. With
// `weights`, which are floats of the table's shape [taps, size], each position is the weighted sum of its taps.
Tensor resample(Stream& stream, const Tensor& source, int axis, const Tensor& positions, const Tensor& weights = {},
                uint32_t fill = 0);

}  // namespace whimbrel::vulkan
