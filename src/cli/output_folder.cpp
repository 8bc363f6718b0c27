#include "cli/output_folder.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <protozero/pbf_writer.hpp>

#include "cli/files.h"
#include "cli/npy.h"
#include "cli/reject.h"
#include "cli/values.h"

namespace whimbrel::cli {
namespace {

std::string safe_stem(const std::string& name) {
  constexpr size_t kLongest = 200;
  std::string stem = name.substr(0, kLongest);
  const bool is_text = printable(stem) == stem;
  const auto is_unsafe = [&](unsigned char c) {
    return c < 0x80 ? !std::isalnum(c) && c != '-' && c != '.' : !is_text;
  };
  std::replace_if(stem.begin(), stem.end(), is_unsafe, '_');
  if (stem.empty() || stem.front() == '.' || stem.front() == '-') stem.insert(0, "_");
  return stem;
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::string to_tensor_proto(const std::string& name, const Tensor& tensor) {
  enum Field : protozero::pbf_tag_type { kDims = 1, kDataType = 2, kStringData = 6, kName = 8, kRawData = 9 };
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const int64_t size : tensor.shape()) writer.add_int64(kDims, size);
  writer.add_int32(kDataType, static_cast<int32_t>(tensor.type()));
  writer.add_string(kName, name);
  if (tensor.type() == ElementType::String) {
    for (const std::string& text : tensor.values<std::string>()) writer.add_string(kStringData, text);
  } else if (tensor.byte_size() > INT32_MAX) {
    reject("output '{}' is too large for a .pb file", name);
  } else {
    writer.add_bytes(kRawData, static_cast<const char*>(tensor.raw_data()), tensor.byte_size());
  }
  return bytes;
}

Json maps_to_json(const Value& value) {
  if (value.kind() == ValueKind::Sequence) {
    Json maps = Json::array();
    for (const Value& item : value.items()) maps.push_back(maps_to_json(item));
    return maps;
  }
  const Json keys = first_elements(value.map_keys(), INT64_MAX);
  const Json values = first_elements(value.map_values(), INT64_MAX);
  Json map = Json::object();
  for (size_t i = 0; i < keys.size(); ++i) {
    map[keys[i].is_string() ? keys[i].get<std::string>() : keys[i].dump()] = values.at(i);
  }
  return map;
}

bool holds_maps(const Value& value) {
  if (value.kind() == ValueKind::Sequence) return !value.items().empty() && holds_maps(value.items().front());
  return value.kind() == ValueKind::Map;
}

}  // namespace

OutputFolder::OutputFolder(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  std::filesystem::create_directories(path_, error);
  if (error) reject("{}: the folder cannot be made: {}", path_.string(), error.message());
}

std::vector<std::string> OutputFolder::write(const std::string& name, const Value& value) {
  if (holds_maps(value)) return {write_file(name, ".json", json_text(maps_to_json(value)))};
  if (value.kind() == ValueKind::Tensor) {
    const std::optional<std::string> npy = to_npy(value.tensor());
    return {npy ? write_file(name, ".npy", *npy) : write_file(name, ".pb", to_tensor_proto(name, value.tensor()))};
  }
  std::vector<std::string> files;
  for (size_t i = 0; value.kind() == ValueKind::Sequence && i < value.items().size(); ++i) {
    for (std::string& file : write(fmt::format("{}.{}", name, i), value.items()[i])) files.push_back(std::move(file));
  }
  return files;
}

std::string OutputFolder::write_file(const std::string& name, std::string_view extension, std::string_view content) {
  const std::string stem = safe_stem(name);
  std::string file = fmt::format("{}{}", stem, extension);
  for (int copy = 2; !taken_.insert(lower_case(file)).second; ++copy) {
    file = fmt::format("{}-{}{}", stem, copy, extension);
  }
  replace_file(path_ / file, content);
  return (path_ / file).string();
}

}  // namespace whimbrel::cli
