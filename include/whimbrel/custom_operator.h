#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/value.h"
#include "whimbrel/value_info.h"

namespace whimbrel {

class Subgraph;

/// A graph attribute that has been optimised and planned. KernelCall::run runs it, for the node that has it.
struct PreparedGraph {
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::shared_ptr<const Subgraph> plan;
};

using AttributeValue = std::variant<std::int64_t, float, std::string, std::vector<std::int64_t>, std::vector<float>,
                                    std::vector<std::string>, Tensor, PreparedGraph>;

/// The node for which a kernel is made.
struct KernelNode {
  std::string name;
  int opset = 0;
  int inputs = 0;
  int outputs = 0;
  std::map<std::string, AttributeValue> attributes;
  /// For each input: its name, and its kind, element type and shape as far as the load can tell. An omitted one has no
  /// name.
  std::vector<ValueInfo> input_infos = {};
  /// For each input: its tensor if that is fixed at load, and otherwise None.
  std::vector<Value> constant_inputs = {};
  /// Empty for an output that is omitted.
  std::vector<std::string> output_names = {};
};

/// One execution of a custom kernel. It is for the kernel's own thread, until the kernel returns.
class WHIMBREL_API KernelCall {
 public:
  /// An omitted input is None. The kernel must not write to them.
  virtual const std::vector<Value>& inputs() const = 0;

  /// An uninitialised tensor from the run's memory.
  virtual Tensor allocate(ElementType type, Shape shape) = 0;

  /// Runs one of the node's graphs on values for its inputs. The outer values that it captures are bound for you.
  virtual std::vector<Value> run(const PreparedGraph& graph, std::vector<Value> inputs) = 0;

  /// Throws Cancelled if the run should stop. A long kernel calls it now and then.
  virtual void check_stop() const = 0;

  /// Calls `body` for each number below `count`, on the run's threads, and returns when all have finished. `body` must
  /// not use this object.
  virtual void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) const = 0;

 protected:
  ~KernelCall() = default;
};

/// Returns a value for each of the node's outputs. Concurrent runs call it at once. An Error that it throws gets the
/// node's name; any other exception reaches the caller unchanged.
using Kernel = std::function<std::vector<Value>(KernelCall&)>;

/// Any function from a node to its kernel. Unlike a std::function, it can tell that another is a copy of it.
class KernelFactory {
 public:
  using Function = std::function<Kernel(const KernelNode&)>;

  KernelFactory() = default;
  template <class F, class = std::enable_if_t<std::conjunction_v<std::negation<std::is_same<F, KernelFactory>>,
                                                                 std::is_convertible<F, Function>>>>
  KernelFactory(F function) : function_(std::make_shared<const Function>(std::move(function))) {}  // NOLINT: implicit
  explicit KernelFactory(std::shared_ptr<const Function> function) : function_(std::move(function)) {}

  Kernel operator()(const KernelNode& node) const { return (*function_)(node); }
  explicit operator bool() const { return function_ && *function_; }
  bool operator==(const KernelFactory&) const = default;

 private:
  std::shared_ptr<const Function> function_;
};

/// An operator of the caller's. It takes the place of any that the engine has under that domain and type.
struct CustomOperator {
  std::string domain;
  std::string type;
  /// Called at load, for each node.
  KernelFactory make;
  /// Optional, and checked in each run. The nodes after it can be optimised only if they know these.
  std::vector<ElementType> output_types = {};

  bool operator==(const CustomOperator&) const = default;
};

}  // namespace whimbrel
