#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace whimbrel::cli {

/// Its errors do not name the file.
std::string read_file(const std::filesystem::path& path);

/// The file holds its old content or the new, never a part of either.
void replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace whimbrel::cli
