#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/text.h"

namespace whimbrel::cli {

void save_command(const Arguments& arguments) {
  SaveOptions options = arguments.save;
  options.io = arguments.session.io;
  options.limits = arguments.session.limits;
  const IoTrace trace = save_model(arguments.model, arguments.target, options);
  if (arguments.json) {
    fmt::print("{}", json_text({{"model", arguments.model},
                                {"target", arguments.target},
                                {"io_trace", Json::parse(to_json(trace))}}));
    return;
  }
  fmt::print("Wrote {} ({} bytes)\n", printable(arguments.target), trace.physical_bytes);
  if (arguments.session.trace_io) fmt::print("{}\n", to_json(trace));
}

}  // namespace whimbrel::cli
