#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "server/runtime/options.h"

namespace whimbrel::server {

/// The content of a file of settings, keys or tokens.
std::string read_small_file(const std::filesystem::path& path);

// The parsers throw InvalidArgument, with a message that starts with the line.

/// The tables `[models.NAME]` of a TOML file, all of them checked.
class TomlSettings {
 public:
  explicit TomlSettings(std::string text = {});

  const std::string& text() const { return text_; }
  std::vector<std::string> models() const;
  /// Changes `settings` as the model's table says, if it has one.
  void apply(const std::string& model, ModelSettings& settings) const;

 private:
  std::string text_;
  std::map<std::string, std::function<void(ModelSettings&)>> tables_;
};

/// Changes `settings` as a config.pbtxt says, and returns the keys that have no effect.
std::vector<std::string> apply_pbtxt(std::string_view text, ModelSettings& settings);

}  // namespace whimbrel::server
