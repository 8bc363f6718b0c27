#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "server/config/files.h"
#include "server/config/settings.h"
#include "server/runtime/refusal.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

constexpr uintmax_t kLargestFile = 1 << 20;
// toml++ recurses once for each part of a dotted key, without a limit.
constexpr int kMostDotsInALine = 256;

const toml::table& table_in(const toml::node& node, std::string_view key) {
  if (!node.is_table()) reject("{} must be a table", key);
  return *node.as_table();
}

std::string string_in(const toml::node& node, std::string_view key) {
  if (!node.is_string()) reject("{} must be a string", key);
  if (node.as_string()->get().empty()) reject("{} is empty", key);
  return node.as_string()->get();
}

double number_in(const toml::node& node, std::string_view key) {
  if (!node.is_number()) reject("{} must be a number", key);
  return node.is_integer() ? static_cast<double>(node.as_integer()->get()) : node.as_floating_point()->get();
}

void assign(const Setting& setting, const toml::node& value) {
  if (const auto* flag = std::get_if<bool*>(&setting.target)) {
    if (!value.is_boolean()) reject("{} must be true or false", setting.key);
    **flag = value.as_boolean()->get();
  } else if (const auto* string = std::get_if<std::string*>(&setting.target)) {
    **string = string_in(value, setting.key);
  } else if (const auto* numbers = std::get_if<std::map<std::string, double>*>(&setting.target)) {
    (*numbers)->clear();
    for (const auto& [name, number] : table_in(value, setting.key))
      (**numbers)[std::string(name.str())] = number_in(number, name.str());
  } else if (const auto* texts = std::get_if<std::map<std::string, std::string>*>(&setting.target)) {
    for (const auto& [name, text] : table_in(value, setting.key))
      (**texts)[std::string(name.str())] = string_in(text, setting.key);
  } else if (const auto* names = std::get_if<std::vector<std::string>*>(&setting.target)) {
    if (!value.is_array()) reject("{} must be a list of strings", setting.key);
    (*names)->clear();
    for (const toml::node& name : *value.as_array()) (*names)->push_back(string_in(name, setting.key));
  } else {
    setting.set_number(number_in(value, setting.key));
  }
}

void assign_digests(const toml::table& digests, ModelSettings& model) {
  if (digests.empty()) reject("sha256 is empty");
  for (const auto& [key, digest] : digests) {
    int64_t version = 0;
    const std::string_view digits = key.str();
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), version);
    if (error != std::errc() || end != digits.data() + digits.size()) reject("'{}' is not a version", digits);
    model.sha256_by_version[version] = string_in(digest, "sha256");
  }
}

void assign(std::string_view key, const toml::node& value, ModelSettings& model) {
  if (key == "sha256" && value.is_table()) return assign_digests(*value.as_table(), model);
  std::vector<std::string_view> keys;
  for (const Setting& setting : settings_of(model)) {
    if (setting.key == key) return assign(setting, value);
    keys.push_back(setting.key);
  }
  reject("unknown key '{}'; the nearest valid key is '{}'", key, nearest(key, keys).word);
}

toml::table parse(std::string_view text) {
  int line = 1;
  int dots = 0;
  for (const char letter : text) {
    line += letter == '\n' ? 1 : 0;
    dots = letter == '\n' ? 0 : dots + (letter == '.' ? 1 : 0);
    if (dots > kMostDotsInALine) reject("line {}: it has more than {} dots", line, kMostDotsInALine);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    reject("line {}: {}", error.source().begin.line, error.description());
  }
}

}  // namespace

std::string read_small_file(const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) reject("{} cannot be read: {}", path.string(), error.message());
  if (size > kLargestFile) reject("{} has {} bytes, but may have {}", path.string(), size, kLargestFile);
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), static_cast<std::streamsize>(size)))
    reject("{} cannot be read", path.string());
  return text;
}

TomlSettings::TomlSettings(std::string text) : text_(std::move(text)) {
  const auto root = std::make_shared<const toml::table>(parse(without_byte_order_mark(text_)));
  toml::source_index line = 0;
  try {
    for (const auto& [section, models] : *root) {
      line = section.source().begin.line;
      if (section.str() != "models")
        reject("unknown key '{}'; the nearest valid key is 'models', as in [models.NAME]", section.str());
      for (const auto& [name, table] : table_in(models, "models")) {
        line = name.source().begin.line;
        const toml::table& own = table_in(table, fmt::format("models.{}", name.str()));
        ModelSettings checked;
        for (const auto& [key, value] : own) {
          line = key.source().begin.line;
          assign(key.str(), value, checked);
        }
        tables_[std::string(name.str())] = [root, &own](ModelSettings& settings) {
          for (const auto& [key, value] : own) assign(key.str(), value, settings);
        };
      }
    }
  } catch (const Error& error) {
    reject("line {}: {}", line, error.what());
  }
}

std::vector<std::string> TomlSettings::models() const {
  std::vector<std::string> names;
  for (const auto& table : tables_) names.push_back(table.first);
  return names;
}

void TomlSettings::apply(const std::string& model, ModelSettings& settings) const {
  if (const auto table = tables_.find(model); table != tables_.end()) table->second(settings);
}

}  // namespace whimbrel::server
