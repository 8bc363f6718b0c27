#pragma once

#include <filesystem>
#include <string_view>

namespace whimbrel {

// The engine keeps paths in UTF-8, which is what path::string() gives. On Windows a path would read plain characters
// in another encoding.
inline std::filesystem::path to_path(std::string_view utf8) { return std::u8string(utf8.begin(), utf8.end()); }

}  // namespace whimbrel
