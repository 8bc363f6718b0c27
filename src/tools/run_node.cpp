// Writes the node as a model, so that it meets the same checks and kernels as any other.
#include "whimbrel/run_node.h"

#include <protozero/pbf_writer.hpp>

#include "base/fail.h"
#include "model/graph/graph.h"

namespace whimbrel {
namespace {

using Writer = protozero::pbf_writer;

// Each writes the value of an AttributeProto and returns its AttributeType.
struct AttributeWriter {
  Writer& out;

  int operator()(float value) const { return out.add_float(2, value), 1; }
  int operator()(int64_t value) const { return out.add_int64(3, value), 2; }
  int operator()(const std::string& value) const { return out.add_string(4, value), 3; }
  int operator()(const std::vector<float>& values) const {
    return out.add_packed_float(7, values.begin(), values.end()), 6;
  }
  int operator()(const std::vector<int64_t>& values) const {
    return out.add_packed_int64(8, values.begin(), values.end()), 7;
  }
  int operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) out.add_string(9, value);
    return 8;
  }
  int operator()(const Tensor& value) const {
    Writer tensor(out, 5);
    tensor.add_packed_int64(1, value.shape().begin(), value.shape().end());
    tensor.add_int32(2, static_cast<int>(value.type()));
    if (value.type() != ElementType::String) {
      tensor.add_bytes(9, static_cast<const char*>(value.raw_data()), value.byte_size());
    } else {
      for (const std::string& text : value.values<std::string>()) tensor.add_string(6, text);
    }
    return 4;
  }
  int operator()(const PreparedGraph& /*graph*/) const {
    fail(ErrorCode::InvalidArgument, "run_node takes no graph attribute");
  }
};

// A TypeProto, with any shape.
void write_type(Writer type, const Value& value) {
  if (value.kind() == ValueKind::Tensor) return Writer(type, 1).add_int32(1, static_cast<int>(value.tensor().type()));
  const bool is_map = value.kind() == ValueKind::Map;
  Writer content(type, is_map ? 5 : 4);
  if (is_map) {
    content.add_int32(1, static_cast<int>(value.map_keys().type()));
    return write_type(Writer(content, 2), value.map_values());
  }
  write_type(Writer(content, 1), value.items().empty() ? Tensor(ElementType::Float32, {}) : value.items()[0]);
}

void write_graph(Writer graph, const SingleNode& single, const std::vector<Value>& values, Inputs& inputs) {
  {
    Writer node(graph, 1);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].kind() != ValueKind::None) inputs.emplace_back(fmt::format("input {}", i), values[i]);
      node.add_string(1, values[i].kind() == ValueKind::None ? std::string() : inputs.back().first);
    }
    for (int i = 0; i < single.outputs; ++i) node.add_string(2, fmt::format("output {}", i));
    node.add_string(4, single.type);
    node.add_string(7, single.domain);
    for (const auto& [name, value] : single.attributes) {
      Writer attribute(node, 5);
      attribute.add_string(1, name);
      const int type = std::visit(AttributeWriter{attribute}, value);
      attribute.add_int32(20, type);
    }
  }
  for (const auto& [name, value] : inputs) {
    Writer input(graph, 11);
    input.add_string(1, name);
    write_type(Writer(input, 2), value);
  }
  for (int i = 0; i < single.outputs; ++i) Writer(graph, 12).add_string(1, fmt::format("output {}", i));
}

}  // namespace

std::vector<Value> run_node(const SingleNode& node, const std::vector<Value>& inputs, const SessionOptions& options) {
  if (node.outputs < 1) fail(ErrorCode::InvalidArgument, "outputs is {}, but must be at least 1", node.outputs);
  std::string bytes;
  Inputs named;
  Writer model(bytes);
  model.add_int64(1, 10);
  write_graph(Writer(model, 7), node, inputs, named);
  std::map<std::string, int> opsets{{"", kNewestOpset}};
  opsets[node.domain] = node.opset == 0 ? kNewestOpset : node.opset;
  for (const auto& [domain, version] : opsets) {
    Writer opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  return Session::from_bytes(std::as_bytes(std::span(bytes)), options).run(named);
}

}  // namespace whimbrel
