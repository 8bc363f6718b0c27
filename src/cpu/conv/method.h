#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "cpu/conv/conv.h"

namespace whimbrel::cpu {

// The arguments of one run. The output is not empty, and the epilogue's residual stride is set.
struct ConvCall {
  ConvShape shape;
  const float* in;
  float* out;
  Epilogue epilogue;
};

// One way to compute a convolution, with the weights in the order that it reads them.
class ConvMethod {
 public:
  virtual ~ConvMethod() = default;
  virtual void run(const ConvCall& call, Compute& compute) const = 0;
  virtual int64_t bytes() const = 0;
  virtual const char* name() const = 0;
  virtual bool rounds_to_bfloat16() const { return false; }
};

// The weights as `PackedConv` gets them.
struct Filters {
  const void* data;
  const float* scales;
  // The threads that pack them.
  const Compute& compute;

  const void* address(int64_t index) const { return static_cast<const char*>(data) + index * 4; }
  float scaled(int64_t index, int64_t out_channel) const {
    float weight = 0;
    std::memcpy(&weight, address(index), sizeof weight);
    return scales != nullptr ? weight * scales[out_channel] : weight;
  }
};

constexpr int64_t volume(const Spatial& sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// Whether the direct method would compute in bfloat16. It needs pairs of channels, and enough to repay the rounding.
constexpr bool suits_bfloat16(const ConvSpec& spec) {
  const int64_t inputs = spec.in_channels / spec.groups;
  return spec.allow_bfloat16 && inputs % 2 == 0 && inputs >= 8 && spec.out_channels / spec.groups >= 8;
}

// Each of the first two gives null for a convolution that it cannot do, or not do better than the last.
std::unique_ptr<ConvMethod> make_depthwise(const ConvSpec& spec, const Filters& filters);
std::unique_ptr<ConvMethod> make_winograd(const ConvSpec& spec, const Filters& filters);
std::unique_ptr<ConvMethod> make_direct(const ConvSpec& spec, const Filters& filters);

}  // namespace whimbrel::cpu
