#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "server/options.h"

namespace whimbrel::server {

/// One version of a model, as its files are. Two that are equal would load the same.
struct ModelSource {
  int64_t version = 1;
  std::filesystem::path file;
  /// The names, sizes and times of the file and of what may be its external data.
  std::string stamp;
  ModelSettings settings = {};
  /// Why it must not be loaded, if so.
  std::string problem = {};

  bool operator==(const ModelSource&) const = default;
};

struct Listing {
  /// The newest first.
  std::vector<ModelSource> versions;
  /// The keys of its config.pbtxt that have no effect.
  std::vector<std::string> ignored;
  /// Why it has no versions, if so.
  std::string problem;

  bool operator==(const Listing&) const = default;
};

using Catalog = std::map<std::string, Listing>;

/// The models that the options name, with the settings that `toml` and their own files give. It opens no model.
/// Throws if the repository cannot be listed.
Catalog scan(const ServeOptions& options, std::string_view toml);

}  // namespace whimbrel::server
