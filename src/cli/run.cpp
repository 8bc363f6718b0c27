#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output_folder.h"
#include "cli/values.h"

namespace whimbrel::cli {
namespace {

constexpr int64_t kElementsShown = 6;
// In seconds; the clock counts to about nine times as many.
constexpr double kLongestTimeout = 1e9;

std::string preview(const Tensor& tensor) {
  const Json elements = first_elements(tensor, kElementsShown);
  std::string text;
  for (const Json& element : elements) text += element.dump(-1, ' ', false, Json::error_handler_t::replace) + " ";
  return elements.size() < tensor.size() ? text + "..." : text;
}

}  // namespace

void run_command(const Arguments& arguments) {
  const Session session(arguments.model, arguments.session);
  const Inputs inputs = read_inputs(session, arguments.inputs);
  RunOptions options = arguments.run;
  if (arguments.timeout > 0) {
    const std::chrono::duration<double> timeout(std::min(arguments.timeout, kLongestTimeout));
    options.deadline = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(timeout);
  }
  const std::vector<Value> values = session.run(inputs, arguments.outputs, options);
  std::optional<OutputFolder> folder;
  if (!arguments.output_dir.empty()) folder.emplace(arguments.output_dir);

  Json outputs = Json::array();
  std::vector<std::vector<std::string>> rows;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& value = values[i];
    const std::string& name = arguments.outputs.empty() ? session.outputs()[i].name : arguments.outputs[i];
    const std::vector<std::string> files = folder ? folder->write(name, value) : std::vector<std::string>();
    Json& output = outputs.emplace_back(summarise(name, value));
    output["files"] = files;
    std::vector<std::string>& row = rows.emplace_back(std::vector{name, describe_value(value)});
    if (!files.empty()) row.push_back(files.size() == 1 ? files[0] : fmt::format("{} to {}", files[0], files.back()));
    if (value.kind() == ValueKind::Tensor) {
      output["first_elements"] = first_elements(value.tensor(), kElementsShown);
      if (files.empty()) row.push_back(preview(value.tensor()));
    }
  }
  const Json diagnostics = Json::parse(session.diagnostics());
  if (arguments.json) {
    fmt::print("{}", json_text({{"model", arguments.model}, {"outputs", outputs}, {"diagnostics", diagnostics}}));
  } else {
    print_table(rows);
    if (arguments.session.trace_io) fmt::print("{}\n", diagnostics["io_trace"].dump());
  }
}

}  // namespace whimbrel::cli
