// Reads a model, builds its graph, and writes it again. What is written must be readable.
#include <stdexcept>

#include "fuzz/model_mutation.h"
#include "model/onnx/build_graph.h"
#include "model/onnx/model_reader.h"
#include "model/onnx/model_writer.h"

namespace whimbrel::fuzz {
namespace {

const SessionOptions kOptions{.limits = {.max_model_bytes = 1 << 20, .max_nodes = 2000, .max_nesting = 16}};

void write_and_read(ModelFiles& files, const Model& model) {
  GraphEdit edit;
  for (size_t index = 0; index < model.graph.nodes.size(); ++index) edit.nodes.push_back({index});
  write_model(files, edit, "data");
  const ByteChain written = write_model(files, edit, std::nullopt).model;
  std::vector<std::byte> bytes(written.size());
  written.for_each_in(0, written.size(),
                      [&](int64_t at, Bytes part) { std::copy(part.begin(), part.end(), bytes.begin() + at); });
  try {
    ModelFiles again(bytes, kOptions);
    if (read_model(again).graph.nodes.size() != edit.nodes.size()) throw std::logic_error("nodes are lost in writing");
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

}  // namespace

void consume(std::string_view input) {
  ModelFiles files(std::as_bytes(std::span(input)), kOptions);
  const Model model = read_model(files);
  for (const ConstantPtr& constant : model.constants) constant->tensor().clone();
  for (const ValueInfo& info : model.graph.inputs) describe_type(info);
  build_graph(model, {.exposed = node_output_names(model), .trust_dimension_names = true}, kOptions.limits);
  write_and_read(files, model);
}

std::string mutate(std::string input, Random& random) {
  return (random() % 4 == 0 ? mutate_model : mutate_bytes)(std::move(input), random);
}

}  // namespace whimbrel::fuzz
