#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/inputs.h"
#include "cli/profile.h"
#include "cli/scaling.h"
#include "cli/values.h"
#include "whimbrel/version.h"

namespace whimbrel::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kFewestRuns = 3;
constexpr size_t kMostProfiledRuns = 20;
constexpr size_t kSlowestNodes = 10;

struct Measurement {
  double load_ms = 0;
  /// Sorted.
  std::vector<double> run_ms;
  std::vector<OperatorCost> operators;
  std::vector<OperatorCost> slowest_nodes;
  /// Of all the threads that a node may use.
  double peak_gflops = 0;
  std::optional<Scaling> scaling;

  double median_ms() const { return (run_ms[(run_ms.size() - 1) / 2] + run_ms[run_ms.size() / 2]) / 2; }
  double p99_ms() const { return run_ms[(run_ms.size() * 99 + 99) / 100 - 1]; }
};

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<double> time_runs(const Arguments& arguments, const Session& session, const Inputs& inputs) {
  for (int i = 0; i < arguments.warmup; ++i) session.run(inputs, arguments.outputs, arguments.run);
  std::vector<double> times;
  const Clock::time_point first = Clock::now();
  while (arguments.runs > 0 ? times.size() < arguments.runs
                            : times.size() < kFewestRuns || ms_since(first) < arguments.seconds * 1e3) {
    const Clock::time_point start = Clock::now();
    session.run(inputs, arguments.outputs, arguments.run);
    times.push_back(ms_since(start));
  }
  std::sort(times.begin(), times.end());
  return times;
}

/// Logging costs time, so it has runs of its own.
EventLog logged_run(const Arguments& arguments, const Session& session, const Inputs& inputs) {
  EventLog log;
  RunOptions options = arguments.run;
  options.events = &log;
  session.run(inputs, arguments.outputs, options);
  return log;
}

void print_json(const Arguments& arguments, const Session& session, const Inputs& inputs, const Measurement& result) {
  Json json{{"model", arguments.model},        {"threads", session.intra_op_threads()},
            {"cpu_level", cpu_level_name()},   {"inputs", Json::array()},
            {"load_ms", result.load_ms},       {"runs", result.run_ms.size()},
            {"min_ms", result.run_ms.front()}, {"median_ms", result.median_ms()},
            {"p99_ms", result.p99_ms()}};
  for (const auto& [name, value] : inputs) json["inputs"].push_back(summarise(name, value));
  if (arguments.profile) json["padding"] = session.describe_padding();
  if (arguments.profile) json["profile"] = Json::array();
  for (const OperatorCost& cost : result.operators) {
    json["profile"].push_back({{"operator", cost.op_type},
                               {"calls", cost.calls},
                               {"ms", cost.ms},
                               {"share", cost.share},
                               {"gflops", cost.gflops}});
  }
  for (const OperatorCost& cost : result.slowest_nodes) {
    json["slowest_nodes"].push_back({{"node", cost.node},
                                     {"operator", cost.op_type},
                                     {"ms", cost.ms},
                                     {"share", cost.share},
                                     {"share_of_peak", cost.gflops / result.peak_gflops},
                                     {"generic", cost.is_generic}});
  }
  if (result.scaling) json["scaling"] = to_json(*result.scaling);
  fmt::print("{}", json_text(json));
}

void print_slowest_nodes(const Measurement& result) {
  std::vector<std::vector<std::string>> rows{{"node", "operator", "ms", "share", "of peak"}};
  for (const OperatorCost& cost : result.slowest_nodes) {
    rows.push_back({cost.node, cost.op_type, fmt::format("{:.3f}", cost.ms), fmt::format("{:.1f}%", cost.share * 100),
                    cost.gflops > 0 ? fmt::format("{:.0f}%", cost.gflops / result.peak_gflops * 100) : "-",
                    cost.is_generic ? "generic" : ""});
  }
  fmt::print("\n");
  print_table(rows, 2);
}

void print_text(const Arguments& arguments, const Session& session, const Inputs& inputs, const Measurement& result) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, value] : inputs) rows.push_back({"input", fmt::format("{} {}", name, describe_value(value))});
  rows.push_back({"threads", fmt::format("{} ({} kernels)", session.intra_op_threads(), cpu_level_name())});
  rows.push_back({"load", fmt::format("{:.1f} ms", result.load_ms)});
  rows.push_back({"runs", std::to_string(result.run_ms.size())});
  rows.push_back({"min", fmt::format("{:.3f} ms", result.run_ms.front())});
  rows.push_back({"median", fmt::format("{:.3f} ms", result.median_ms())});
  rows.push_back({"p99", fmt::format("{:.3f} ms", result.p99_ms())});
  if (arguments.profile) rows.push_back({"padding", session.describe_padding()});
  fmt::print("{}\n", printable(arguments.model));
  print_table(rows);
  if (result.scaling) print_scaling(*result.scaling);
  if (!arguments.profile) return;

  rows = {{"operator", "calls", "ms", "share", "GFLOP/s"}};
  for (const OperatorCost& cost : result.operators) {
    rows.push_back({cost.op_type, fmt::format("{:g}", cost.calls), fmt::format("{:.3f}", cost.ms),
                    fmt::format("{:.1f}%", cost.share * 100),
                    cost.gflops > 0 ? fmt::format("{:.1f}", cost.gflops) : "-"});
  }
  fmt::print("\n");
  print_table(rows, 1);
  print_slowest_nodes(result);
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const Clock::time_point start = Clock::now();
  const Session session(arguments.model, arguments.session);
  Measurement result{.load_ms = ms_since(start)};
  Inputs inputs = read_inputs(session, arguments.inputs);
  make_up_inputs(session, arguments.shapes, inputs);

  result.run_ms = time_runs(arguments, session, inputs);
  if (arguments.profile) {
    Profile profile;
    for (size_t i = 0; i < std::min(result.run_ms.size(), kMostProfiledRuns); ++i) {
      profile.add_run(logged_run(arguments, session, inputs));
    }
    result.operators = profile.costs();
    result.slowest_nodes = profile.node_costs();
    result.slowest_nodes.resize(std::min(result.slowest_nodes.size(), kSlowestNodes));
    result.peak_gflops = measure_peak_flops() * session.intra_op_threads() / 1e9;
  }
  if (arguments.scaling) result.scaling = measure_scaling(arguments, session, inputs, result.run_ms.size());
  if (!arguments.trace.empty()) replace_file(arguments.trace, to_chrome_trace(logged_run(arguments, session, inputs)));
  (arguments.json ? print_json : print_text)(arguments, session, inputs, result);
}

}  // namespace whimbrel::cli
