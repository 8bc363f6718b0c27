#pragma once

#include "cpu/conv/conv.h"
#include "cpu/int8/quantized_conv.h"
#include "ops/operator.h"

namespace whimbrel {

// Both pack and release the constant input `weights`, times the optional input `scale`, once for all the nodes that
// share them.
std::shared_ptr<const cpu::PackedConv> pack_conv(Preparation& load, int weights, const cpu::ConvSpec& spec, int scale);

// Null, with nothing done, unless the node's precision is Int8 and the convolution suits that.
std::shared_ptr<const cpu::QuantizedConv> quantize_conv(Preparation& load, int weights, const cpu::ConvSpec& spec,
                                                        int scale);

}  // namespace whimbrel
