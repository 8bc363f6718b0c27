#pragma once

#include <string>

#include "cli/text.h"
#include "whimbrel/value.h"

namespace whimbrel::cli {

/// Such as "float32[1, 128]" or "sequence of 3".
std::string describe_value(const Value& value);

/// The name and kind, with a tensor's type and shape or a sequence's length.
Json summarise(const std::string& name, const Value& value);

/// The first `count` elements, flat. It is empty for a type that C++ lacks.
Json first_elements(const Tensor& tensor, int64_t count);

}  // namespace whimbrel::cli
