#pragma once

#include <string>

#include "whimbrel/instance_pool.h"

namespace whimbrel {

// The options with the automatic ones settled. Throws InvalidArgument for an impossible one, and names it.
PoolOptions resolve(PoolOptions options);

// For an instance's last_failure.
std::string describe(const std::exception_ptr& failure);

}  // namespace whimbrel
