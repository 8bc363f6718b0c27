#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "server/config/files.h"

namespace whimbrel::server {

/// One version of a model, as its files are. Two that are equal would load the same.
struct ModelSource {
  int64_t version = 1;
  std::filesystem::path file;
  /// The stamps of the file and of its external data.
  std::string stamp;
  ModelSettings settings = {};
  /// Why it must not be loaded, if so.
  std::string problem = {};
  /// Of a text model: the folder that has its tokenizer. The stamp covers its other files too.
  std::filesystem::path text_folder = {};

  bool operator==(const ModelSource&) const = default;
};

struct Listing {
  /// The newest first.
  std::vector<ModelSource> versions;
  /// The keys of its config.pbtxt that have no effect, and the folders that only look like versions.
  std::vector<std::string> ignored;
  /// Why it has no versions, if so.
  std::string problem;
  /// It only holds a model somewhere, and may not be meant for the server.
  bool is_stray = false;
  /// A file that is still being written, if there is one.
  std::string unfinished;

  bool operator==(const Listing&) const = default;
};

using Catalog = std::map<std::string, Listing>;

/// Finds the models that the options name. It opens a model only when it has changed, to learn its external files.
class Scanner {
 public:
  explicit Scanner(const ServeOptions& options) : options_(options) {}

  /// With the settings that `toml` and their own files give. Throws if the repository cannot be listed.
  Catalog scan(const TomlSettings& toml);

 private:
  using Path = std::filesystem::path;
  using NamedFiles = std::map<std::string, std::vector<Path>>;

  void add(const std::string& given_name, const Path& path, const TomlSettings& toml, Catalog& catalog);
  void read_folder(const Path& folder, Listing& listing, ModelSettings& settings) const;
  bool read_text_folder(const Path& folder, Listing& listing) const;
  void stamp(ModelSource& source, Listing& listing);
  bool is_inside(const Path& path) const;
  void check_inside(const Path& path) const;

  const ServeOptions& options_;
  /// By a model's stamp: from the last scan, and from this one.
  NamedFiles earlier_files_;
  NamedFiles files_;
};

}  // namespace whimbrel::server
