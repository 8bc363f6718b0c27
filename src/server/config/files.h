#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "server/options.h"

namespace whimbrel::server {

/// The content of a file of settings, keys or tokens.
std::string read_small_file(const std::filesystem::path& path);

// The parsers throw InvalidArgument, with a message that starts with the line.

/// Changes `settings` as the table `[models.MODEL]` says, and returns the names of all tables. It checks them all.
std::vector<std::string> apply_toml(std::string_view text, std::string_view model, ModelSettings& settings);

/// Changes `settings` as a config.pbtxt says, and returns the keys that have no effect.
std::vector<std::string> apply_pbtxt(std::string_view text, ModelSettings& settings);

}  // namespace whimbrel::server
