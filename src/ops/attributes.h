#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "model/graph/attribute.h"

namespace whimbrel {

class Node;

// A node as its operator's constructor sees it. An attribute of the wrong type, a missing one, and one that the
// constructor does not read are InvalidModel.
//
// T is int64_t, bool, float, std::string, Ints, Floats, Strings, Tensor, ConstantPtr, ElementType or TypeAttribute.
class Attributes {
 public:
  explicit Attributes(const Node& node);

  int opset() const;
  int inputs() const;
  int outputs() const;
  bool has_input(int index) const;
  bool has_output(int index) const;

  template <class T>
  std::optional<T> find(std::string_view name);
  template <class T>
  T get(std::string_view name, T fallback) {
    std::optional<T> value = find<T>(name);
    return value ? std::move(*value) : std::move(fallback);
  }
  template <class T>
  T require(std::string_view name) {
    std::optional<T> value = find<T>(name);
    if (!value) missing(name);
    return std::move(*value);
  }

  // A string attribute as the enumerator whose number is its position in `words`. The first word is the default.
  template <class Enum>
  Enum choice(std::string_view name, std::initializer_list<std::string_view> words) {
    return static_cast<Enum>(position(name, words));
  }

  // How many inputs a graph attribute declares, and how many outputs it has.
  struct GraphSignature {
    int inputs;
    int outputs;
    // Valid in the constructor only.
    const Graph* graph;
  };
  std::optional<GraphSignature> find_graph(std::string_view name);
  GraphSignature require_graph(std::string_view name);

  // For attributes that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);

  // For an operator that takes whatever it is given: all attributes count as read.
  const Node& whole_node();

  void expect_all_read() const;

 private:
  const Attribute* read(std::string_view name);
  int position(std::string_view name, std::initializer_list<std::string_view> words);
  [[noreturn]] static void missing(std::string_view name);

  const Node& node_;
  std::vector<bool> read_;
};

}  // namespace whimbrel
