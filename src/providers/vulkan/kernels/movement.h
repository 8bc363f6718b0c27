#pragma once

#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

// A box of a tensor as a dense one, which is a view if it can be. `first` and `steps` count elements.
Tensor extract(Stream& stream, const Tensor& source, const Shape& shape, int64_t first, const Shape& steps);
Tensor transpose(Stream& stream, const Tensor& source, const Shape& order);

// Gives an axis the positions that an int32 table on the host lists. A negative one gets the bits of `fill`. With
// `weights`, which are floats of the table's shape [taps, size], each position is the weighted sum of its taps.
Tensor resample(Stream& stream, const Tensor& source, int axis, const Tensor& positions, const Tensor& weights = {},
                uint32_t fill = 0);

}  // namespace whimbrel::vulkan
