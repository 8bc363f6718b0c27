// What the attention operators do on the device, on tensors seen as [batch, head, row, column].
#pragma once

#include "ops/transformer/specs.h"
#include "providers/vulkan/kernels/movement.h"

namespace whimbrel::vulkan {

struct DeviceHeads : Place {
  // As whimbrel::Heads.
  static DeviceHeads of(const Tensor& tensor, int64_t heads);
  static DeviceHeads of(const Tensor& tensor, int64_t heads, int64_t first, int64_t width);

  int64_t length() const { return sizes[2]; }

  Shape sizes;
};

// A mask, which may be absent.
Place broadcast_over_heads(const Tensor& mask);

struct DeviceAttention {
  // The sizes are those of the tensors. A `scale` of 0 stands for the inverse root of the depth.
  DeviceAttention(DeviceHeads queries, DeviceHeads keys, DeviceHeads values, DeviceHeads attended, float scale);

  DeviceHeads q;
  DeviceHeads k;
  DeviceHeads v;
  DeviceHeads out;
  // Its pointers are not read.
  cpu::Attention problem;
  // Either list may be empty.
  VisibleKeys visible = {};
  Place mask = {};
  Place keep = {};
  Tensor sinks = {};
};

void attend(const Launch& launch, const DeviceAttention& attention);

struct Rotation {
  // int32 [batch, token, 2] on the device: a token's row of the tables, and the row that it goes to, or -1 for none.
  Tensor places;
  Tensor cos = {};
  Tensor sin = {};
  int64_t pairs = 0;
  bool interleaved = false;
};

// Without `moves` each token keeps its row.
void rotate(Stream& stream, const DeviceHeads& from, const DeviceHeads& to, const Rotation& how, bool moves);

}  // namespace whimbrel::vulkan
