#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace whimbrel {

// What a file that is not ONNX seems to be, and what to do about it, for the files that people pass by mistake.
std::optional<std::string_view> recognise_other_file(std::span<const std::byte> bytes);

}  // namespace whimbrel
