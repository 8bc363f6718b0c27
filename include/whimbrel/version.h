#pragma once

#include <string_view>

#include "whimbrel/export.h"

/// The version of these headers. The build and the Python package read it from here.
#define WHIMBREL_VERSION "0.1.0"

namespace whimbrel {

/// The version of the library that is loaded.
WHIMBREL_API std::string_view version();

/// The kernels that this process uses: "portable", "avx2" or "avx512". The variable WHIMBREL_CPU caps it.
WHIMBREL_API std::string_view cpu_level_name();

}  // namespace whimbrel
