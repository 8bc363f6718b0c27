#include "server/models/catalog.h"

#include <algorithm>
#include <set>

#include "server/config/files.h"
#include "server/refusal.h"
#include "server/text.h"

namespace whimbrel::server {
namespace {

namespace fs = std::filesystem;

// Hidden ones are a copy that is under way, or the tools' own.
std::set<fs::path> visible_entries(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) reject("{} cannot be listed: {}", folder.string(), error.message());
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : entries) {
    if (!entry.path().filename().string().starts_with('.')) paths.insert(entry.path());
  }
  return paths;
}

bool is_version(const fs::path& folder) {
  const std::string name = folder.filename().string();
  return name.size() < 19 && name.find_first_not_of("0123456789") == name.npos && fs::is_directory(folder);
}

// Such as model.onnx.data or model.onnx_data beside model.onnx.
std::set<fs::path> with_external_data(const fs::path& file) {
  std::set<fs::path> files{file};
  for (const char* suffix : {".data", "_data"}) files.insert(fs::path(file) += suffix);
  return files;
}

class Scanner {
 public:
  Scanner(const ServeOptions& options, std::string_view toml) : options_(options), toml_(toml) {}

  Catalog scan() && {
    if (!options_.model.empty()) {
      add(options_.name.empty() ? fs::path(options_.model).stem().string() : options_.name, options_.model, false);
      return std::move(catalog_);
    }
    for (const fs::path& path : visible_entries(options_.model_repository)) {
      if (std::error_code ignored; fs::is_directory(path, ignored)) {
        add(path.filename().string(), path, true);
      } else if (path.extension() == ".onnx") {
        add(path.stem().string(), path, false);
      }
    }
    return std::move(catalog_);
  }

 private:
  void add(const std::string& given_name, const fs::path& path, bool is_folder) {
    const std::string name = valid_utf8(given_name);
    Listing listing;
    try {
      if (catalog_.contains(name)) reject("both a folder and a file have the name '{}'", name);
      ModelSettings settings = options_.defaults;
      is_folder ? read_folder(path, listing, settings)
                : listing.versions.push_back(source(1, path, with_external_data(path)));
      apply_toml(toml_, name, settings);
      for (ModelSource& version : listing.versions) settle(version, settings);
    } catch (const std::exception& error) {
      listing = {.problem = error.what()};
    }
    // A folder with no sign of a model is something else's.
    if (!listing.versions.empty() || !listing.problem.empty()) catalog_[name] = std::move(listing);
  }

  void read_folder(const fs::path& folder, Listing& listing, ModelSettings& settings) const {
    check_inside(folder);
    for (const fs::path& path : visible_entries(folder)) {
      if (!is_version(path)) continue;
      listing.versions.push_back(
          source(std::stoll(path.filename().string()), path / "model.onnx", visible_entries(path)));
    }
    std::sort(listing.versions.begin(), listing.versions.end(), [](auto& a, auto& b) { return a.version > b.version; });
    const fs::path config = folder / "config.pbtxt";
    if (listing.versions.empty() && (fs::exists(config) || fs::exists(folder / "model.onnx")))
      reject("{} has no version, such as 1/model.onnx", folder.string());
    if (!fs::exists(config)) return;
    check_inside(config);
    const std::string text = read_small_file(config);
    try {
      listing.ignored = apply_pbtxt(text, settings);
    } catch (const Error& error) {
      reject("{}: {}", config.string(), error.what());
    }
  }

  ModelSource source(int64_t version, const fs::path& file, const std::set<fs::path>& files) const {
    ModelSource source{version, file};
    for (const fs::path& path : files) {
      std::error_code missing;
      const fs::path real = fs::canonical(path, missing);
      if (missing) continue;
      if (!is_inside(real)) source.problem = leads_outside(path);
      source.stamp += fmt::format("{} {} {}\n", real.string(), fs::file_size(real, missing),
                                  fs::last_write_time(real, missing).time_since_epoch().count());
    }
    return source;
  }

  // A version keeps its own digest alone, so that adding the next one's does not reload it.
  static void settle(ModelSource& source, const ModelSettings& settings) {
    source.settings = settings;
    source.settings.sha256_by_version.clear();
    if (settings.sha256_by_version.empty()) return;
    if (const auto own = settings.sha256_by_version.find(source.version); own != settings.sha256_by_version.end()) {
      source.settings.sha256 = own->second;
    } else {
      source.problem = fmt::format("the configuration has no sha256 for version {}", source.version);
    }
  }

  // Links are the owner's own business, unless a client can have them followed.
  bool is_inside(const fs::path& real) const {
    if (!options_.allow_model_control || options_.model_repository.empty()) return true;
    const fs::path root = fs::canonical(options_.model_repository);
    return std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end();
  }

  static std::string leads_outside(const fs::path& path) {
    return fmt::format("{} leads outside the repository, which --allow-model-control forbids", path.string());
  }

  void check_inside(const fs::path& path) const {
    if (!is_inside(fs::canonical(path))) reject("{}", leads_outside(path));
  }

  const ServeOptions& options_;
  std::string_view toml_;
  Catalog catalog_;
};

}  // namespace

Catalog scan(const ServeOptions& options, std::string_view toml) { return Scanner(options, toml).scan(); }

}  // namespace whimbrel::server
