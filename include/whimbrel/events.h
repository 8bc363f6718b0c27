#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/shape.h"

namespace whimbrel {

/// One execution of one node of the optimised graph.
struct NodeEvent {
  std::string name;
  std::string op_type;
  /// The node's position in its graph in the model file. A fused node has that of its first origin.
  std::int64_t index = 0;
  /// The names of the model's nodes that this one stands for.
  std::vector<std::string> origins;
  /// Inside a subgraph: the index of the node that owns it, and the attribute, such as "body". Otherwise -1 and "".
  std::int64_t owner_index = -1;
  std::string owner_attribute;
  /// From the start of the run. The time of a node that owns subgraphs includes theirs.
  std::int64_t start_ns = 0;
  std::int64_t duration_ns = 0;
  /// Empty for what is not a tensor.
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  std::int64_t input_bytes = 0;
  std::int64_t output_bytes = 0;
  /// The floating-point operations that the operator's definition takes; 0 where it counts none.
  std::int64_t flops = 0;
  /// Where it ran. On a device, its time is that of recording the work.
  std::string provider = "CPUExecutionProvider";
  /// Its parallel loops, the tasks that they had together, and the part of `duration_ns` that they took. With
  /// inter_op_threads above 1 they include the loops of nodes that ran at the same time.
  std::int64_t loops = 0;
  std::int64_t tasks = 0;
  std::int64_t parallel_ns = 0;
  /// Whether it went an element at a time, because the engine has no vector kernel for its type or its attributes.
  bool is_generic = false;
};

/// How runs have used their threads. Each run adds to it. A loop counts as parallel if it has more than one task.
struct ParallelStats {
  std::int64_t loops = 0;
  std::int64_t tasks = 0;
  /// The wall-clock time inside those loops. The rest of a run is serial.
  std::int64_t parallel_ns = 0;
  /// The threads that have run a task.
  std::set<std::thread::id> threads = {};
};

using EventLog = std::vector<NodeEvent>;

/// The log as JSON for Chrome's trace viewer and Perfetto.
WHIMBREL_API std::string to_chrome_trace(const EventLog& log);

/// The floating-point operations a second that the calling thread can do, in float32 multiply-adds on registers. It is
/// the limit for a node's `flops`, and takes some milliseconds to measure.
WHIMBREL_API double measure_peak_flops();

}  // namespace whimbrel
