// All the JSON that the library writes.
#include "session/diagnostics.h"
#include "base/element_type.h"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

namespace whimbrel {
namespace {

using json = nlohmann::ordered_json;

// Names and metadata may hold any bytes.
std::string dump(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

template <class T>
json or_null(const std::optional<T>& value) {
  return value ? json(*value) : json();
}

json to_lists(const std::vector<Shape>& shapes) {
  json lists = json::array();
  for (const Shape& shape : shapes) lists.push_back(std::vector<int64_t>(shape.begin(), shape.end()));
  return lists;
}

double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

json describe(const IoTrace& trace) {
  return {{"storage", to_string(trace.storage)},      {"workers", trace.policy.workers},
          {"block_bytes", trace.policy.block_bytes},  {"physical_bytes", trace.physical_bytes},
          {"bytes_in_flight", trace.bytes_in_flight}, {"pages_touched", trace.pages_touched},
          {"threads_started", trace.threads_started}};
}

json describe(const std::vector<ValueInfo>& values) {
  json list = json::array();
  for (const ValueInfo& value : values) {
    json shape = value.shape ? json::array() : json();
    for (const Dimension& size : value.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(size.size >= 0 ? json(size.size) : size.name.empty() ? json() : json(size.name));
    }
    list.push_back({{"name", value.name}, {"type", value.type}, {"shape", shape}});
  }
  return list;
}

json describe(const ModelMetadata& metadata) {
  return {{"ir_version", metadata.ir_version},
          {"producer_name", metadata.producer_name},
          {"producer_version", metadata.producer_version},
          {"domain", metadata.domain},
          {"version", metadata.version},
          {"description", metadata.description},
          {"graph_name", metadata.graph_name},
          {"graph_description", metadata.graph_description},
          {"opsets", metadata.opsets},
          {"custom", metadata.custom}};
}

// A node in a loop is listed once.
json describe_placement(const EventLog& log, const std::string& provider) {
  json nodes = json::object({{provider, json::array()}});
  std::set<std::tuple<int64_t, std::string_view, int64_t, std::string_view, std::string_view>> seen;
  for (const NodeEvent& event : log) {
    if (!seen.emplace(event.owner_index, event.owner_attribute, event.index, event.name, event.op_type).second)
      continue;
    nodes[event.provider].push_back({{"name", event.name}, {"op_type", event.op_type}, {"origins", event.origins}});
  }
  return nodes;
}

json describe(const DeviceReport& report) {
  json device;
  for (const auto& [path, fact] : report) {
    json& place = device[json::json_pointer(path)];
    std::visit([&](const auto& value) { place = value; }, fact);
  }
  return device;
}

// A node that stands for several products, as for Q, K and V, has an entry for each.
json describe(const std::vector<NodePrecision>& nodes) {
  json lists = json::object();
  for (const NodePrecision& node : nodes) {
    std::string kind(to_string(node.arithmetic));
    if (node.arithmetic == Precision::Float32 && is_half(node.weights))
      kind += fmt::format(" with {} weights", node.weights);
    json& list = lists[kind];
    if (list.empty() || list.back() != node.node) list.push_back(node.node);
  }
  return lists;
}

json describe_provider(const SessionOptions& options) {
  json settings = options.provider_options;
  settings["device_id"] = options.device_id;
  return json::object({{options.provider, settings}});
}

// Looking for the others would open their libraries, which a session that does not use them must not pay for.
Strings known_providers(const SessionOptions& options) {
  Strings names{std::string(kCpuProvider)};
  if (options.provider != kCpuProvider) names.push_back(options.provider);
  return names;
}

}  // namespace

std::string to_json(const IoTrace& trace) { return dump(describe(trace)); }

std::string describe_session(const ModelDescription& model, const SessionOptions& options,
                             const SessionStatus& status) {
  constexpr std::array kLevels{"none", "basic", "all"};
  constexpr std::array kModes{"default", "copy", "mapped", "metadata_only"};
  const json memory{{"weight_bytes", model.weight_bytes},
                    {"arena_bytes", status.arena_bytes},
                    {"use_arena", options.use_arena},
                    {"low_memory", options.low_memory},
                    {"per_row_quantization", options.per_row_quantization},
                    {"custom_allocator", options.allocator != nullptr},
                    {"trim_on_release", options.trim_on_release},
                    {"trim_after_load", options.trim_after_load},
                    {"trim_after_run", options.trim_after_run},
                    {"trimming_allowed", status.trimming_allowed}};
  const json source{{"source", model.path.value_or("<bytes>")},
                    {"size", model.bytes},
                    {"sha256", or_null(model.sha256)},
                    {"verified", !options.expected_sha256.empty()},
                    {"load_mode", kModes.at(static_cast<size_t>(options.load_mode))},
                    {"metadata", describe(model.metadata)}};
  return dump({{"library_version", version()},
               {"binding_version", options.header_version},
               {"available_providers", known_providers(options)},
               {"providers", Strings{options.provider}},
               {"provider_options", describe_provider(options)},
               {"device", describe(status.device)},
               {"cpu_level", cpu_level_name()},
               {"intra_op_threads", options.intra_op_threads},
               {"inter_op_threads", options.inter_op_threads},
               {"private_thread_pool", options.private_thread_pool},
               {"dedicated_run_threads", options.dedicated_run_threads},
               {"optimization_level", kLevels.at(static_cast<size_t>(options.optimization))},
               {"precision", to_string(options.precision)},
               {"float_nodes", options.float_nodes},
               {"nodes_by_precision", describe(model.precisions)},
               {"skip_padding", options.skip_padding},
               {"disabled_passes", options.disabled_passes},
               {"memory", memory},
               {"model", source},
               {"inputs", describe(model.signature.inputs())},
               {"outputs", describe(model.signature.outputs())},
               {"closed", status.closed},
               {"placement", status.placement ? describe_placement(*status.placement, options.provider) : json()},
               {"io_trace", options.trace_io ? describe(model.trace) : json()}});
}

std::string to_chrome_trace(const EventLog& log) {
  json events = json::array();
  for (const NodeEvent& event : log) {
    json details{{"op_type", event.op_type},
                 {"index", event.index},
                 {"origins", event.origins},
                 {"input_shapes", to_lists(event.input_shapes)},
                 {"output_shapes", to_lists(event.output_shapes)},
                 {"input_bytes", event.input_bytes},
                 {"output_bytes", event.output_bytes},
                 {"flops", event.flops},
                 {"tasks", event.tasks},
                 {"provider", event.provider}};
    if (event.owner_index >= 0) {
      details["owner_index"] = event.owner_index;
      details["owner_attribute"] = event.owner_attribute;
    }
    events.push_back({{"name", event.name.empty() ? event.op_type : event.name},
                      {"cat", event.op_type},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", microseconds(event.start_ns)},
                      {"dur", microseconds(event.duration_ns)},
                      {"args", std::move(details)}});
  }
  return dump({{"traceEvents", std::move(events)}});
}

}  // namespace whimbrel
