#include "server/models/catalog.h"

#include <algorithm>
#include <set>

#include "server/models/file_state.h"
#include "server/runtime/refusal.h"
#include "server/runtime/text.h"
#include "whimbrel/text.h"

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

bool is_onnx(const fs::path& path) { return equal_ignoring_case(path.extension().string(), ".onnx"); }

bool holds_onnx(const fs::path& folder) {
  std::error_code ignored;
  const fs::directory_iterator entries(folder, ignored);
  return std::any_of(begin(entries), end(entries),
                     [](const fs::directory_entry& entry) { return is_onnx(entry.path()); });
}

bool has_tokenizer(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "tokenizer.json", ignored);
}

// A folder's name may have dots in it, and its path may be "." or end in a slash.
std::string default_name(const fs::path& model) {
  std::error_code ignored;
  if (!fs::is_directory(model, ignored)) return model.stem().string();
  return (fs::absolute(model, ignored) / "").lexically_normal().parent_path().filename().string();
}

// Makes a version a text model if its folder is one, and returns the other files that it then reads. A model.onnx with
// a tokenizer beside it may be any model, such as a decoder, so there the settings must say so.
std::vector<fs::path> find_text(ModelSource& source) {
  const fs::path folder = source.file.parent_path();
  std::error_code ignored;
  if (source.text_folder.empty() &&
      (source.settings.text || (has_tokenizer(folder) && !fs::exists(source.file, ignored))))
    source.text_folder = folder;
  if (source.text_folder.empty()) return {};
  // A text's result must not depend on the others in its batch.
  source.settings.per_row_quantization |=
      source.settings.provider == ModelSettings().provider || source.settings.provider == "cpu";
  if (source.settings.onnx_file.empty() && source.file.filename() != "model.onnx")
    source.settings.onnx_file = source.file.filename().string();
  TextFiles files = find_text_files(source.text_folder, source.settings.onnx_file);
  source.file = files.onnx;
  return std::move(files.others);
}

std::string leads_outside(const fs::path& path) {
  return fmt::format("{} leads outside the repository, which --allow-model-control forbids", path.string());
}

// A version keeps its own digest alone, so that adding the next one's does not reload it.
void choose_digests(ModelSource& source, const ModelSettings& settings) {
  source.settings = settings;
  source.settings.sha256_by_version.clear();
  if (settings.sha256_by_version.empty()) return;
  // Locations may then start with a version too, as in "2/model.onnx.data".
  source.settings.external_sha256.clear();
  for (const auto& [location, digest] : settings.external_sha256) {
    const auto is_prefix = [&key = location](const auto& version) {
      return key.starts_with(fmt::format("{}/", version.first));
    };
    const auto named = std::ranges::find_if(settings.sha256_by_version, is_prefix);
    if (named == settings.sha256_by_version.end()) {
      source.settings.external_sha256.emplace(location, digest);
    } else if (named->first == source.version) {
      source.settings.external_sha256[location.substr(location.find('/') + 1)] = digest;
    }
  }
  if (const auto own = settings.sha256_by_version.find(source.version); own != settings.sha256_by_version.end()) {
    source.settings.sha256 = own->second;
  } else {
    source.problem = fmt::format("the configuration has no sha256 for version {}", source.version);
  }
}

// None for a file that cannot be read, which its load then reports.
std::vector<fs::path> external_files(const ModelSource& source) {
  try {
    const std::vector<fs::path> files =
        Session(source.file, {.limits = source.settings.strict ? Limits::strict() : Limits(),
                              .trim_on_release = false,
                              .load_mode = LoadMode::MetadataOnly,
                              .compute_sha256 = false})
            .files();
    return {files.begin() + 1, files.end()};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

Catalog Scanner::scan(const TomlSettings& toml) {
  earlier_files_ = std::exchange(files_, {});
  Catalog catalog;
  if (!options_.model.empty()) {
    add(options_.name.empty() ? default_name(options_.model) : options_.name, options_.model, toml, catalog);
    return catalog;
  }
  for (const fs::path& path : visible_entries(options_.model_repository)) {
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      add(path.filename().string(), path, toml, catalog);
    } else if (is_onnx(path)) {
      add(path.stem().string(), path, toml, catalog);
    }
  }
  return catalog;
}

void Scanner::add(const std::string& given_name, const fs::path& path, const TomlSettings& toml, Catalog& catalog) {
  const std::string name = valid_utf8(given_name);
  Listing listing;
  try {
    if (catalog.contains(name)) reject("two files or folders have the name '{}'", name);
    ModelSettings settings = options_.defaults;
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      listing.versions.push_back({1, path});
    } else if (!read_text_folder(path, listing)) {
      read_folder(path, listing, settings);
    }
    toml.apply(name, settings);
    for (ModelSource& version : listing.versions) {
      choose_digests(version, settings);
      stamp(version, listing);
    }
  } catch (const std::exception& error) {
    listing = {.problem = error.what()};
  }
  // A folder with no sign of a model is something else's.
  if (!listing.versions.empty() || !listing.problem.empty()) catalog[name] = std::move(listing);
}

// One as the hub has it, without versions.
bool Scanner::read_text_folder(const fs::path& folder, Listing& listing) const {
  check_inside(folder);
  const bool has_versions = std::ranges::any_of(visible_entries(folder), is_version);
  if (has_versions && !options_.model.empty())
    reject("{} has versions; serve the folder above it with --model-repository", folder.string());
  if (options_.model.empty() && (has_versions || !has_tokenizer(folder))) return false;
  listing.versions.push_back({.file = folder / "model.onnx", .text_folder = folder});
  // In a repository, it may be a tokenizer that other programs use.
  listing.is_stray = options_.model.empty() && !holds_onnx(folder) && !holds_onnx(folder / "onnx");
  return true;
}

void Scanner::read_folder(const fs::path& folder, Listing& listing, ModelSettings& settings) const {
  check_inside(folder);
  const std::set<fs::path> entries = visible_entries(folder);
  const auto is_config = [](const fs::path& path) {
    return equal_ignoring_case(path.filename().string(), "config.pbtxt");
  };
  const auto config = entries.contains(folder / "config.pbtxt") ? entries.find(folder / "config.pbtxt")
                                                                : std::ranges::find_if(entries, is_config);
  if (config != entries.end()) {
    check_inside(*config);
    const std::string text = read_small_file(*config);
    try {
      listing.ignored = apply_pbtxt(text, settings);
    } catch (const Error& error) {
      reject("{}: {}", config->string(), error.what());
    }
  }

  std::set<int64_t> missing = settings.only_versions;
  std::string stray;
  for (const fs::path& path : entries) {
    if (!is_version(path)) {
      if (is_onnx(path) || holds_onnx(path)) listing.ignored.push_back(stray = path.filename().string());
      continue;
    }
    const int64_t version = std::stoll(path.filename().string());
    if (!settings.only_versions.empty() && !settings.only_versions.contains(version)) continue;
    missing.erase(version);
    // Triton's layout for a model with external data is a folder in the file's place.
    const fs::path file = path / settings.file_name;
    listing.versions.push_back({version, fs::is_directory(file) ? file / "model.onnx" : file});
  }
  std::ranges::sort(listing.versions, std::greater(), &ModelSource::version);
  if (!missing.empty())
    reject("{} has no version {}, which its version_policy names", folder.string(), *missing.begin());
  if (!listing.versions.empty() || (config == entries.end() && stray.empty())) return;
  listing.is_stray = config == entries.end() && stray != "model.onnx";
  listing.problem = fmt::format("{} has no version, such as 1/model.onnx{}", folder.string(),
                                stray.empty() ? "" : fmt::format("; '{}' is not served", stray));
}

void Scanner::stamp(ModelSource& source, Listing& listing) {
  std::vector<fs::path> text_files;
  try {
    text_files = find_text(source);
  } catch (const Error& error) {
    source.problem = error.what();
    return;
  }
  if (!is_inside(source.file)) {
    source.problem = leads_outside(source.file);
    return;
  }
  source.stamp = stamp_of(source.file);
  const auto known = earlier_files_.find(source.stamp);
  std::vector<fs::path> files = files_[source.stamp] =
      known != earlier_files_.end() ? known->second : external_files(source);
  files.insert(files.end(), text_files.begin(), text_files.end());
  for (const fs::path& file : files) {
    source.stamp += stamp_of(file);
    if (!is_inside(file)) {
      source.problem = leads_outside(file);
    } else if (is_being_written(file)) {
      listing.unfinished = file.string();
    }
  }
}

// Links are the owner's own business, unless a client can have them followed.
bool Scanner::is_inside(const fs::path& path) const {
  if (!options_.allow_model_control || options_.model_repository.empty()) return true;
  std::error_code missing;
  const fs::path real = fs::canonical(path, missing);
  const fs::path root = fs::canonical(options_.model_repository);
  return missing || std::mismatch(root.begin(), root.end(), real.begin(), real.end()).first == root.end();
}

void Scanner::check_inside(const fs::path& path) const {
  if (!is_inside(path)) reject("{}", leads_outside(path));
}

}  // namespace whimbrel::server
