#pragma once

#include <string_view>

namespace whimbrel {

// The attribute of a Reshape from the shape of whose result an output is computed.
constexpr std::string_view kShapeIsReturned = "__shape_is_returned";

}  // namespace whimbrel
