#pragma once

#include "exec/provider.h"

namespace whimbrel::vulkan {

// A plan does not depend on the device, so it outlives one that is lost.
std::unique_ptr<Placer> make_placer(bool strict);

}  // namespace whimbrel::vulkan
