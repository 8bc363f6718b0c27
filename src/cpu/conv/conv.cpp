#include "cpu/conv/conv.h"

#include "cpu/conv/method.h"
#include "cpu/simd/variant.h"

namespace whimbrel::cpu {

PackedConv::PackedConv(const ConvSpec& spec, const void* weights, const float* scales, const Compute& compute)
    : spec_(spec) {
  // Winograd's method saves as much as the vector instructions for bfloat16 do, and rounds less.
  if (suits_bfloat16(spec) && can_use_amx()) method_ = make_direct(spec, {weights, scales, compute});
  for (const auto make : {make_depthwise, make_winograd, make_direct}) {
    if (method_ == nullptr) method_ = make(spec, {weights, scales, compute});
  }
}

void PackedConv::run(const ConvShape& shape, const float* in, float* out, const Epilogue& epilogue,
                     Compute& compute) const {
  if (shape.batch == 0 || volume(shape.output) == 0 || spec_.out_channels == 0) return;
  ConvCall call{shape, in, out, epilogue};
  call.epilogue.residual_stride = spec_.out_channels;
  method_->run(call, compute);
}

int64_t PackedConv::bytes() const { return method_->bytes(); }

bool PackedConv::rounds_to_bfloat16() const { return method_->rounds_to_bfloat16(); }

const char* PackedConv::method() const { return method_->name(); }

}  // namespace whimbrel::cpu
