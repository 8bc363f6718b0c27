#include "onnxruntime_api/objects/variables.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "onnxruntime_api/objects/status.h"
#include "support/text.h"
#include "whimbrel/error.h"
#include "whimbrel/run_node.h"

namespace whimbrel::ort {
namespace {

bool parse_flag(const std::string& text) {
  if (text != "0" && text != "1") throw Error(ErrorCode::InvalidArgument, "it must be 0 or 1");
  return text == "1";
}

int parse_count(const std::string& text) {
  int count = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0)
    throw Error(ErrorCode::InvalidArgument, "it must be a whole number, or 0 for all cores");
  return count;
}

std::vector<std::string> parse_list(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

struct Variable {
  const char* name;
  void (*apply)(SessionOptions&, const std::string&);
  // Whether its value can be judged without the model.
  bool stands_alone = true;
};

constexpr Variable kVariables[] = {
    {"WHIMBREL_PROVIDER",
     [](auto& options, const auto& text) { options.provider = text, options.provider_options = {}; }},
    {"WHIMBREL_PRECISION", [](auto& options, const auto& text) { options.precision = parse_precision(text); }},
    {"WHIMBREL_FLOAT_NODES", [](auto& options, const auto& text) { options.float_nodes = parse_list(text); }, false},
    {"WHIMBREL_THREADS", [](auto& options, const auto& text) { options.intra_op_threads = parse_count(text); }},
    {"WHIMBREL_SKIP_PADDING", [](auto& options, const auto& text) { options.skip_padding = parse_flag(text); }},
    {"WHIMBREL_LOW_MEMORY", [](auto& options, const auto& text) { options.low_memory = parse_flag(text); }},
    {"WHIMBREL_DISABLED_PASSES", [](auto& options, const auto& text) { options.disabled_passes = parse_list(text); }},
};

}  // namespace

void try_options(const SessionOptions& options) {
  // At an opset that the ONNX Runtime behind the CUDA provider knows too.
  run_node({.type = "Identity", .opset = 13}, {Tensor(ElementType::Float32, {1})}, options);
}

void apply_variables(SessionOptions& options) {
  for (const Variable& variable : kVariables) {
    const char* const text = std::getenv(variable.name);
    if (text == nullptr || *text == '\0') continue;
    try {
      variable.apply(options, text);
      // The session would refuse it too, but could not say where the value came from.
      SessionOptions alone;
      variable.apply(alone, text);
      if (variable.stands_alone) try_options(alone);
    } catch (const Error& error) {
      fail(ORT_INVALID_ARGUMENT, "the environment variable {} is '{}': {}", variable.name, printable(text),
           error.what());
    }
  }
}

}  // namespace whimbrel::ort
