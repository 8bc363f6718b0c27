#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "whimbrel/allocator.h"
#include "whimbrel/custom_operator.h"
#include "whimbrel/events.h"
#include "whimbrel/export.h"
#include "whimbrel/limits.h"
#include "whimbrel/model_info.h"
#include "whimbrel/value.h"

namespace whimbrel {

enum class OptimizationLevel {
  None,   ///< Every node runs as written.
  Basic,  ///< Rewrites that stay standard ONNX, such as constant folding.
  All,    ///< Also fusions and layouts of the engine's own.
};

struct SessionOptions {
  /// One of available_providers(); anything else is ProviderUnavailable.
  std::string provider = "CPUExecutionProvider";
  /// The most threads that one run uses, the caller's included. 0: the cores that the process may use.
  int intra_op_threads = 0;
  OptimizationLevel optimization = OptimizationLevel::All;
  /// Passes to leave out, from pass_names().
  std::vector<std::string> disabled_passes = {};
  /// Turns off the transforms that enlarge weights to save arithmetic.
  bool low_memory = false;
  /// Keeps the unoptimised weights in memory. A run that asks for a value between nodes needs them, and otherwise reads
  /// the model again, which fails if the file has been overwritten or the bytes had no owner.
  bool keep_model = false;
  Limits limits = {};
  /// Where runs get their memory; null for the C++ heap.
  std::shared_ptr<Allocator> allocator = nullptr;
  /// With an allocator: a custom kernel's output that is not from it, nor one of the kernel's inputs, is an error.
  bool check_allocator = true;
  std::vector<CustomOperator> custom_operators = {};
};

struct RunOptions {
  /// With a seed, random operators repeat exactly.
  std::optional<std::uint64_t> seed = std::nullopt;
  /// Stops with InvalidArgument at the first node that makes a NaN or an infinity, and names it.
  bool require_finite = false;
  /// Prints each node to standard error as it finishes.
  bool verbose = false;
  /// If set, an event for each node is appended to it.
  EventLog* events = nullptr;
  /// A stop ends the run with Cancelled.
  std::stop_token stop_token = {};
};

/// A run's inputs, by name.
using Inputs = std::vector<std::pair<std::string, Value>>;

/// A model that is ready to run. Any threads may call it at once. Copies share the model.
class WHIMBREL_API Session {
 public:
  /// Loads a model file. The file may be overwritten or removed afterwards.
  explicit Session(const std::filesystem::path& path, const SessionOptions& options = {});

  /// Loads a model from memory. The bytes may go afterwards; with an `owner` the session keeps them, to read again.
  static Session from_bytes(std::span<const std::byte> bytes, const SessionOptions& options = {},
                            std::shared_ptr<const void> owner = nullptr);

  /// The inputs that a run must give.
  const std::vector<ValueInfo>& inputs() const;
  /// The inputs that have a default in the model.
  const std::vector<ValueInfo>& overridable_initializers() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelMetadata& metadata() const;
  /// The most threads that one run uses.
  int intra_op_threads() const;

  /// Computes the named values, in that order; with no names, all of outputs(). A name may also be that of any value
  /// between the main graph's nodes. Only the nodes that they need are run. The results own their memory.
  std::vector<Value> run(const Inputs& inputs, const std::vector<std::string>& names = {},
                         const RunOptions& options = {}) const;

  /// Computes every node output of the main graph, by name.
  std::map<std::string, Value> run_keeping_all(const Inputs& inputs, const RunOptions& options = {}) const;

 private:
  class State;
  explicit Session(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// Loads a model, runs it once, and returns all of its outputs.
WHIMBREL_API std::vector<Value> run_model(const std::filesystem::path& path, const Inputs& inputs,
                                          const SessionOptions& options = {});

/// The execution providers that can be used here, the CPU first.
WHIMBREL_API std::vector<std::string> available_providers();

/// The passes that SessionOptions::disabled_passes may name, in running order.
WHIMBREL_API std::vector<std::string> pass_names();

}  // namespace whimbrel
