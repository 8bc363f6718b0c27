#pragma once

#include "server/config/settings.h"
#include "server/runtime/options.h"

namespace whimbrel::server {

/// Serves until SIGTERM or SIGINT, and then drains. Throws Error if it cannot start.
void serve(const ServeOptions& options);

}  // namespace whimbrel::server
