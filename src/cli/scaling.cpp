#include "cli/scaling.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

namespace whimbrel::cli {
namespace {

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::vector<Scaling::Node> time_nodes(const std::function<void(const RunOptions&)>& run, RunOptions options,
                                      size_t runs) {
  std::vector<EventLog> logs(runs);
  for (EventLog& log : logs) {
    options.events = &log;
    run(options);
    std::erase_if(log, [](const NodeEvent& event) { return event.owner_index >= 0; });
  }
  std::vector<Scaling::Node> nodes;
  for (size_t i = 0; i < logs.front().size(); ++i) {
    std::vector<double> whole;
    std::vector<double> serial;
    for (const EventLog& log : logs) {
      whole.push_back(static_cast<double>(log.at(i).duration_ns) / 1e6);
      serial.push_back(static_cast<double>(log[i].duration_ns - log[i].parallel_ns) / 1e6);
    }
    const NodeEvent& event = logs.front()[i];
    nodes.push_back({event.name, event.op_type, event.loops, event.tasks, median_of(whole), median_of(serial)});
  }
  return nodes;
}

}  // namespace

Scaling measure_scaling(const Arguments& arguments, const Session& session, const Inputs& inputs, size_t timed_runs) {
  constexpr size_t kMostSerialRuns = 20;
  const size_t runs = std::min(timed_runs, kMostSerialRuns);
  const auto run = [&](const RunOptions& options) { session.run(inputs, arguments.outputs, options); };
  ParallelStats stats;
  RunOptions options = arguments.run;
  options.parallel_stats = &stats;
  for (size_t i = 0; i < timed_runs; ++i) run(options);
  Scaling scaling{.threads_with_tasks = std::max<size_t>(stats.threads.size(), 1)};

  // Logging the nodes is serial work itself, so the share comes from runs without it.
  options.serial_tasks = true;
  std::vector<double> shares;
  for (size_t i = 0; i < runs; ++i) {
    stats = {};
    const auto start = std::chrono::steady_clock::now();
    run(options);
    const std::chrono::duration<double, std::nano> whole = std::chrono::steady_clock::now() - start;
    shares.push_back(1 - static_cast<double>(stats.parallel_ns) / whole.count());
  }
  scaling.serial_share = median_of(shares);
  scaling.nodes = time_nodes(run, options, runs);
  return scaling;
}

Json to_json(const Scaling& scaling) {
  Json nodes = Json::array();
  for (const Scaling::Node& node : scaling.nodes) {
    nodes.push_back({{"name", node.name},
                     {"operator", node.op_type},
                     {"loops", node.loops},
                     {"tasks", node.tasks},
                     {"ms", node.ms},
                     {"serial_ms", node.serial_ms}});
  }
  return {{"serial_share", scaling.serial_share}, {"threads_with_tasks", scaling.threads_with_tasks}, {"nodes", nodes}};
}

void print_scaling(const Scaling& scaling) {
  std::vector<std::vector<std::string>> rows{{"node", "operator", "loops", "tasks", "ms", "serial ms"}};
  for (const Scaling::Node& node : scaling.nodes) {
    rows.push_back({node.name, node.op_type, std::to_string(node.loops), std::to_string(node.tasks),
                    fmt::format("{:.3f}", node.ms), fmt::format("{:.3f}", node.serial_ms)});
  }
  fmt::print("\n");
  print_table(rows, 2);
  fmt::print("\n");
  print_table({{"serial share", fmt::format("{:.2f}%", scaling.serial_share * 100)},
               {"threads with tasks", std::to_string(scaling.threads_with_tasks)}});
}

}  // namespace whimbrel::cli
