#pragma once

#include "whimbrel/tensor.h"

namespace whimbrel::vulkan {

// A constant in the form that its kernel reads. The host keeps it, for a device that evicts it or is lost.
struct Weight {
  Tensor host;
};

}  // namespace whimbrel::vulkan
