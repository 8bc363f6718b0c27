#include <set>

#include "base/memory/out_of_memory.h"
#include "exec/planner.h"
#include "model/onnx/build_graph.h"
#include "model/onnx/model_reader.h"
#include "passes/analysis/analysis.h"
#include "session/loading/source.h"
#include "whimbrel/model_info.h"

namespace whimbrel {
namespace {

void for_each_node(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node& node : graph.nodes()) {
    visit(node);
    for (const Graph* inner : node.subgraphs()) for_each_node(*inner, visit);
  }
}

int64_t count_parameters(const GraphProto& graph) {
  int64_t total = 0;
  for (const auto& initializer : graph.initializers) total += initializer.second->size();
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes)
      total += attribute.graph ? count_parameters(*attribute.graph) : 0;
  }
  return total;
}

ValueInfo describe(const std::string& name, const Facts& facts) {
  ValueInfo info{.name = name, .kind = facts.kind, .element_type = facts.type};
  const std::string tensor = fmt::format("tensor({})", onnx_name(facts.type));
  if (facts.kind == ValueKind::Tensor) info.type = tensor;
  if (facts.kind == ValueKind::Sequence)
    info.type = facts.type == ElementType::Undefined ? "seq" : "seq(" + tensor + ")";
  if (facts.kind == ValueKind::Map) info.type = "map";
  if (!facts.shape) return info;
  info.shape.emplace();
  for (const Dim dim : *facts.shape)
    info.shape->push_back(dim.is_number() ? Dimension{dim.number()} : Dimension{-1, to_string(dim)});
  return info;
}

ModelInfo inspect(const Model& model, const InspectOptions& options) {
  ModelInfo info{.metadata = model.metadata,
                 .inputs = input_signature(model).required,
                 .outputs = model.graph.outputs,
                 .file_bytes = model.bytes,
                 .parameters = count_parameters(model.graph)};
  const GraphRequest request{.exposed = options.infer_shapes ? node_output_names(model) : Strings(),
                             .trust_dimension_names = true};
  const std::unique_ptr<Graph> graph = build_graph(model, request, options.limits);
  for_each_node(*graph, [&](const Node& node) { ++info.operator_counts[node.op]; });

  // Shapes depend on folded constants.
  Analysis(Registry::standard(), options.limits, options.infer_shapes).check(*graph);
  std::set<std::string> unsupported;
  for_each_node(*graph, [&](const Node& node) {
    if (!node.refusal.empty() || Registry::standard().find(node) == nullptr)
      unsupported.insert(describe_operator(node));
  });
  info.unsupported.assign(unsupported.begin(), unsupported.end());
  for (size_t i = 0; i < request.exposed.size(); ++i) {
    info.values.push_back(describe(request.exposed[i], graph->outputs()[info.outputs.size() + i]->facts));
  }
  return info;
}

}  // namespace

ModelInfo inspect_model(const std::filesystem::path& path, const InspectOptions& options) {
  return translating_bad_alloc([&] {
    const SessionOptions loading{.limits = options.limits, .compute_sha256 = false};
    Source source(path);
    ModelInfo info;
    source.with_path_in_errors([&] { info = inspect(source.load(loading).model, options); });
    return info;
  });
}

Tensor read_tensor_proto(const std::filesystem::path& path) {
  try {
    const SessionOptions defaults;
    ModelFiles files(path.string(), defaults);
    return read_lone_tensor(files);
  } catch (const Error& cause) {
    fail(cause.code() == ErrorCode::InvalidModel ? ErrorCode::InvalidArgument : cause.code(), "{}: {}", path.string(),
         cause.what());
  } catch (const std::bad_alloc&) {
    throw_out_of_memory();
  }
}

}  // namespace whimbrel
