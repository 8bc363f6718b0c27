#pragma once

#include "exec/provider.h"
#include "whimbrel/options.h"

namespace whimbrel::vulkan {

// A plan does not depend on the device, so it outlives one that is lost.
std::unique_ptr<Placer> make_placer(bool strict);

// Whether there is a device that is not emulated in software.
bool has_hardware_device();

std::shared_ptr<whimbrel::Device> open_device(const SessionOptions& options);

}  // namespace whimbrel::vulkan
