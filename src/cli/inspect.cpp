#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/text.h"

namespace whimbrel::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string domain_name(const std::string& domain) { return domain.empty() ? "ai.onnx" : domain; }

Json shape_to_json(const std::vector<Dimension>& shape) {
  Json sizes = Json::array();
  for (const Dimension& dimension : shape) {
    sizes.push_back(dimension.size >= 0      ? Json(dimension.size)
                    : dimension.name.empty() ? Json()
                                             : Json(dimension.name));
  }
  return sizes;
}

Json values_to_json(const std::vector<ValueInfo>& values) {
  Json list = Json::array();
  for (const ValueInfo& value : values) {
    list.push_back({{"name", value.name},
                    {"type", value.type},
                    {"element_type", to_string(value.element_type)},
                    {"shape", value.shape ? shape_to_json(*value.shape) : Json()}});
  }
  return list;
}

Json info_to_json(const Arguments& arguments, const ModelInfo& info, const Json& diagnostics,
                  const ModelDigests& digests) {
  const ModelMetadata& metadata = info.metadata;
  Json opsets = Json::object();
  for (const auto& [domain, version] : metadata.opsets) opsets[domain_name(domain)] = version;
  Json json{{"model", arguments.model},
            {"file_bytes", info.file_bytes},
            {"parameters", info.parameters},
            {"ir_version", metadata.ir_version},
            {"producer_name", metadata.producer_name},
            {"producer_version", metadata.producer_version},
            {"graph_name", metadata.graph_name},
            {"metadata", metadata.custom},
            {"opsets", opsets},
            {"inputs", values_to_json(info.inputs)},
            {"outputs", values_to_json(info.outputs)},
            {"operators", info.operator_counts},
            {"unsupported", info.unsupported},
            {"sha256", diagnostics["model"]["sha256"]},
            {"external_sha256", digests.external_sha256},
            {"diagnostics", diagnostics}};
  if (arguments.infer_shapes) json["values"] = values_to_json(info.values);
  return json;
}

void print_section(std::string_view title, const Rows& rows, size_t first_numeric = SIZE_MAX) {
  fmt::print("\n{}{}\n", title, rows.empty() ? ": none" : "");
  print_table(rows, first_numeric);
}

Rows value_rows(const std::vector<ValueInfo>& values) {
  Rows rows;
  for (const ValueInfo& value : values) rows.push_back({value.name, describe_type(value)});
  return rows;
}

Rows operator_rows(const std::map<std::string, int64_t>& counts) {
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
  Rows rows;
  for (const auto& [name, count] : sorted) rows.push_back({name, std::to_string(count)});
  return rows;
}

void print_info(const Arguments& arguments, const ModelInfo& info, const ModelDigests& digests) {
  const ModelMetadata& metadata = info.metadata;
  Rows facts{
      {"size", fmt::format("{} bytes ({:.1f} MiB)", info.file_bytes, static_cast<double>(info.file_bytes) / 0x1p20)},
      {"parameters", std::to_string(info.parameters)},
      {"producer", fmt::format("{} {}", metadata.producer_name, metadata.producer_version)},
      {"IR version", std::to_string(metadata.ir_version)}};
  for (const auto& [domain, version] : metadata.opsets) {
    facts.push_back({"opset", fmt::format("{} {}", domain_name(domain), version)});
  }
  if (!digests.sha256.empty()) facts.push_back({"SHA-256", digests.sha256});
  for (const auto& [location, digest] : digests.external_sha256)
    facts.push_back({"external SHA-256", fmt::format("{}={}", location, digest)});
  Rows unsupported;
  for (const std::string& name : info.unsupported) unsupported.push_back({name});

  fmt::print("{}\n", printable(arguments.model));
  print_table(facts);
  print_section("Inputs", value_rows(info.inputs));
  print_section("Outputs", value_rows(info.outputs));
  print_section("Operators", operator_rows(info.operator_counts), 1);
  if (arguments.infer_shapes) print_section("Values", value_rows(info.values));
  print_section("Unsupported", unsupported);
}

}  // namespace

void inspect_command(const Arguments& arguments) {
  SessionOptions options = arguments.session;
  options.load_mode = LoadMode::MetadataOnly;
  const Session session(arguments.model, options);
  const Json diagnostics = Json::parse(session.diagnostics());
  const ModelInfo info =
      inspect_model(arguments.model, {.infer_shapes = arguments.infer_shapes, .limits = arguments.session.limits});
  const ModelDigests digests = diagnostics["model"]["sha256"].is_string() ? session.digests() : ModelDigests();
  if (arguments.json) {
    fmt::print("{}", json_text(info_to_json(arguments, info, diagnostics, digests)));
  } else {
    print_info(arguments, info, digests);
  }
}

}  // namespace whimbrel::cli
