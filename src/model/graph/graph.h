#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "model/graph/attribute.h"
#include "whimbrel/value_info.h"

namespace whimbrel {

// The newest version of the default domain whose meaning the engine knows.
constexpr int kNewestOpset = 29;
// The operators that passes make. A model cannot reach them.
constexpr std::string_view kPrivateDomain = "whimbrel";
// Put before the name of an operator that a kernel of the caller's runs.
constexpr std::string_view kCustomPrefix = "whimbrel.custom:";

// Attributes that passes/analysis/exactness.h puts on the nodes whose rounding a later node would show. A node that
// absorbs another takes them over.
constexpr std::string_view kKeepsExact = "__exact";
constexpr std::string_view kKeepsDenormals = "__denormals";

class Node;

struct Use {
  Node* node;
  int index;
};

// A value in a graph: an input, a constant, or a node's output.
struct Edge {
  std::string name;
  Node* producer = nullptr;
  ConstantPtr constant;
  Facts facts;
  // The elements of a short integer tensor, where shape arithmetic tells them.
  std::unique_ptr<Dims> ints;
  // The nodes that read it. Graph maintains the list.
  std::vector<Use> uses;
  int output_uses = 0;

  size_t readers() const { return uses.size() + output_uses; }
  // The node that reads it, if nothing else does.
  Node* sole_reader() const { return uses.size() == 1 && output_uses == 0 ? uses[0].node : nullptr; }
  // -1 if unknown.
  int rank() const { return facts.shape ? static_cast<int>(facts.shape->size()) : -1; }
};

// The node of the model file that a node comes from.
struct Origin {
  std::string name;
  std::string op;
  int64_t index = 0;

  // Such as "node 'encoder/Add_3' (Add)".
  std::string label() const;
  // How options name it: its name, or without one "#" and its index.
  std::string key() const { return name.empty() ? "#" + std::to_string(index) : name; }
};

class Node {
 public:
  // "Type" in the default domain, otherwise "domain.Type".
  std::string op;
  int opset = kNewestOpset;
  std::vector<Attribute> attributes;
  // The model's nodes that this one stands for. The first is the one that errors name.
  std::vector<std::shared_ptr<const Origin>> origins;
  // How many of the last inputs are the outer values that its subgraphs capture.
  int captures = 0;
  // Whether its outputs' facts have been worked out.
  bool analysed = false;
  // Why the engine cannot run it, where that is known at load.
  std::string refusal;

  // An omitted input or output is null.
  const std::vector<Edge*>& inputs() const { return inputs_; }
  const std::vector<Edge*>& outputs() const { return outputs_; }
  Edge* input(size_t index) const { return index + captures < inputs_.size() ? inputs_[index] : nullptr; }
  Edge* output(size_t index = 0) const { return index < outputs_.size() ? outputs_[index] : nullptr; }
  int explicit_inputs() const { return static_cast<int>(inputs_.size()) - captures; }

  const Attribute* find(std::string_view name) const;
  // Null if it is absent or of another type.
  template <class T>
  const T* attribute(std::string_view name) const {
    const Attribute* found = find(name);
    return found == nullptr ? nullptr : std::get_if<T>(&found->value);
  }
  template <class T>
  T attribute(std::string_view name, T fallback) const {
    const T* found = attribute<T>(name);
    return found == nullptr ? fallback : *found;
  }
  void set(std::string_view name, Attribute::Content value);

  std::vector<Graph*> subgraphs() const;
  bool is_unread() const;
  std::string label() const { return origins.front()->label(); }
  // Records that this node now stands for `other` too.
  void absorb(const Node& other);

 private:
  friend class Graph;
  std::vector<Edge*> inputs_;
  std::vector<Edge*> outputs_;
  std::vector<size_t> use_positions_;  // Of each input, in that edge's uses.
  std::list<Node>::iterator position_;
};

// Nodes in running order, and the edges between them. A subgraph is closed: the outer values that it reads are its
// last inputs, which match the last inputs of the node that owns it.
class Graph {
 public:
  explicit Graph(std::shared_ptr<Symbols> symbols) : symbols_(std::move(symbols)) {}
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  const std::vector<Edge*>& inputs() const { return inputs_; }
  const std::vector<Edge*>& outputs() const { return outputs_; }
  // Shared with the graphs around and inside this one.
  const std::shared_ptr<Symbols>& symbols() const { return symbols_; }

  // A subgraph's declared inputs and outputs. They are only hints.
  std::vector<ValueInfo> declared_inputs;
  std::vector<ValueInfo> declared_outputs;

  Edge* add_edge(std::string name = {});
  Edge* add_constant(ConstantPtr constant, std::string name = {});
  void add_input(Edge* edge) { inputs_.push_back(edge); }
  void add_output(Edge* edge);

  // Puts a node before `successor`, or last if that is null.
  Node& insert(Node* successor, std::string op, const std::vector<Edge*>& inputs, const std::vector<Edge*>& outputs);
  // Nothing may read its outputs any more.
  void erase(Node& node);

  // Appends omitted inputs if the node has too few.
  void set_input(Node& node, size_t index, Edge* edge);
  void set_output(Node& node, size_t index, Edge* edge);
  // Makes everything that reads `from` read `to`, which takes over its facts if it has none.
  void replace(Edge* from, Edge* to);
  // Turns a node's output into a constant, which leaves the node without that output.
  void make_constant(Edge* edge, ConstantPtr constant);

 private:
  static void unlink(Node& node, size_t index);

  std::shared_ptr<Symbols> symbols_;
  std::list<Node> nodes_;
  std::deque<Edge> edges_;
  std::vector<Edge*> inputs_;
  std::vector<Edge*> outputs_;
};

// Visits a graph and all its subgraphs. Inner ones come first, so that an outer one sees which captures they still
// read.
void for_each_graph(Graph& graph, FunctionRef<void(Graph&)> visit);

}  // namespace whimbrel
