#include "server/service/documents.h"

#include <fmt/format.h>

#include "server/runtime/text.h"
#include "whimbrel/version.h"

namespace whimbrel::server {
namespace {

// The protocol's name for ONNX models.
constexpr std::string_view kPlatform = "onnx_onnxv1";

std::string json_string(std::string_view text) {
  std::string json;
  append_json_string(json, text);
  return json;
}

template <class Items, class Describe>
std::string array_of(const Items& items, Describe describe) {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.push_back(describe(item));
  return fmt::format("[{}]", fmt::join(parts, ","));
}

// The protocol has no word for an unknown rank.
std::string sizes_of(const ValueInfo& value, size_t skipped) {
  const std::vector<Dimension> shape = value.shape.value_or(std::vector<Dimension>(1));
  return array_of(std::span(shape).subspan(std::min(skipped, shape.size())),
                  [](const Dimension& axis) { return std::to_string(axis.size); });
}

std::string tensor_metadata(const ValueInfo& value) {
  return fmt::format(R"({{"name":{},"datatype":"{}","shape":{}}})", json_string(value.name),
                     datatype_of(value.element_type), sizes_of(value, 0));
}

std::string durations(const Durations& stage) {
  return fmt::format(R"({{"count":{},"ns":{}}})", stage.count, stage.ns);
}

std::string version_policy(const ModelSettings& settings) {
  if (!settings.only_versions.empty())
    return fmt::format(R"({{"specific":{{"versions":{}}}}})",
                       array_of(settings.only_versions, [](int64_t version) { return std::to_string(version); }));
  return settings.keep_versions == INT32_MAX
             ? R"({"all":{}})"
             : fmt::format(R"({{"latest":{{"num_versions":{}}}}})", settings.keep_versions);
}

// Inputs are decoded and outputs encoded for each request, so a batch spends no time of its own on them.
std::string batch_statistics(const std::pair<const int64_t, Durations>& batches) {
  return fmt::format(R"({{"batch_size":{0},"compute_input":{1},"compute_infer":{2},"compute_output":{1}}})",
                     batches.first, durations({.count = batches.second.count}), durations(batches.second));
}

std::string identity_of(const ServedModel& model) {
  return fmt::format(R"("name":{},"version":"{}")", json_string(model.name()), model.version());
}

}  // namespace

std::string server_metadata() {
  return fmt::format(
      R"({{"name":"whimbrel","version":"{}","extensions":)"
      R"(["binary_tensor_data","model_configuration","model_repository","schedule_policy","statistics"]}})",
      version());
}

std::string model_metadata(const Repository& repository, std::string_view name, std::string_view version) {
  const std::shared_ptr<ServedModel> model = repository.find(name, version);
  const auto version_of = [](const auto& served) { return json_string(served->version()); };
  return fmt::format(R"({{"name":{},"versions":{},"platform":"{}","inputs":{},"outputs":{}}})", json_string(name),
                     array_of(repository.served(name, version), version_of), kPlatform,
                     array_of(model->signature().inputs, tensor_metadata),
                     array_of(model->signature().outputs, tensor_metadata));
}

std::string model_configuration(const ServedModel& model) {
  const ModelSettings& settings = model.source().settings;
  const auto tensor = [&](const ValueInfo& value) {
    const std::string_view type = datatype_of(value.element_type);
    return fmt::format(R"({{"name":{},"data_type":"TYPE_{}","dims":{},"optional":{}}})", json_string(value.name),
                       type == "BYTES" ? "STRING"
                       : type.empty()  ? "INVALID"
                                       : type,
                       sizes_of(value, settings.max_batch_rows > 0 ? 1 : 0), value.optional);
  };
  const BatchingDiagnostics decision = model.batching().value_or(BatchingDiagnostics());
  const std::string batching = fmt::format(
      R"(,"dynamic_batching":{{"max_queue_delay_microseconds":{:.0f},"default_queue_policy":{{"max_queue_size":{}}}}},)"
      R"("parameters":{{"batching":{{"string_value":"{}"}},"batching_reason":{{"string_value":{}}}}})",
      settings.max_wait_ms * 1000, settings.queue_capacity, to_string(decision.mode), json_string(decision.reason));
  return fmt::format(
      R"({{"name":{},"platform":"{}","backend":"whimbrel","version_policy":{},)"
      R"("max_batch_size":{},"input":{},"output":{},"instance_group":[{{"kind":"KIND_{}","count":{}}}]{}}})",
      json_string(model.name()), kPlatform, version_policy(settings), settings.max_batch_rows,
      array_of(model.signature().inputs, tensor), array_of(model.signature().outputs, tensor),
      settings.provider == ModelSettings().provider || settings.provider == "cpu" ? "CPU" : "GPU", settings.instances,
      model.batches() ? batching : "");
}

std::string model_statistics(const ServedModels& models) {
  const auto describe = [](const std::shared_ptr<ServedModel>& model) {
    const Statistics all = model->statistics();
    return fmt::format(
        R"({{{},"last_inference":{},"inference_count":{},"execution_count":{},"inference_stats":{{"success":{},)"
        R"("fail":{},"queue":{},"compute_input":{},"compute_infer":{},"compute_output":{},"cache_hit":{},)"
        R"("cache_miss":{}}},"batch_stats":{}}})",
        identity_of(*model), all.last_inference, all.rows, all.executions, durations(all.success), durations(all.fail),
        durations(all.queue), durations(all.decode), durations(all.compute), durations(all.encode), durations({}),
        durations({}), array_of(all.compute_by_batch_rows, batch_statistics));
  };
  return fmt::format(R"({{"model_stats":{}}})", array_of(models, describe));
}

std::string pool_diagnostics(const ServedModels& models) {
  const auto describe = [](const std::shared_ptr<ServedModel>& model) {
    return fmt::format(R"({{{},"queued":{},"pool":{}}})", identity_of(*model), model->queued(),
                       to_json(model->diagnostics()));
  };
  return fmt::format(R"({{"models":{}}})", array_of(models, describe));
}

std::string repository_index(const Repository& repository, bool ready_only) {
  std::vector<IndexEntry> index = repository.index();
  std::erase_if(index, [&](const IndexEntry& entry) { return ready_only && !entry.ready; });
  return array_of(index, [](const IndexEntry& entry) {
    return fmt::format(R"({{"name":{},"version":"{}","state":"{}","reason":{}}})", json_string(entry.name),
                       entry.version, entry.ready ? "READY" : "UNAVAILABLE", json_string(entry.reason));
  });
}

}  // namespace whimbrel::server
