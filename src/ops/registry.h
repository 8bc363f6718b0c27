#pragma once

#include <climits>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ops/operator.h"

namespace whimbrel {

class Builder;
struct Edge;

// The opset from which a table line holds, until a later line for the same operator takes over.
struct Since {
  int opset;
};
constexpr Since since(int opset) { return {opset}; }

constexpr int kAnyNumber = INT_MAX;

// What happens to float16 and bfloat16 inputs.
enum class HalfInputs {
  Widen,   // The shape rule sees them, but the operator runs in float32 between casts.
  Either,  // The operator only moves elements, so it takes whichever form is at hand.
  Keep,
};

// Writes an operator as other operators, and returns its outputs. `inputs` has a null for each omitted input, up to
// the most that the table line allows, and their facts are known.
using Expansion = std::vector<Edge*> (*)(Attributes& attributes, const std::vector<Edge*>& inputs, Builder& graph);

// One line of the table: how to make an operator, and what passes and the executor may assume of it.
struct OperatorEntry {
  std::function<std::unique_ptr<Operator>(Attributes&)> make;
  Expansion expansion = nullptr;
  int least_inputs = 1;
  int most_inputs = 1;
  uint32_t in_place_inputs = 0;
  std::vector<std::pair<int, int>> cache_outputs_and_inputs;
  HalfInputs half_inputs = HalfInputs::Widen;
  bool is_view = false;
  bool is_elementwise = false;
  bool is_dynamic = false;
  bool is_random = false;

  // The first `least` must be present. One input is the default.
  OperatorEntry& inputs(int least, int most);
  OperatorEntry& inputs(int count) { return inputs(count, count); }
  // Output 0 may overwrite this input, where their types and shapes agree.
  OperatorEntry& in_place(int input = 0);
  // The output is the input with some rows replaced. A caller may give both one buffer, which spares a copy.
  OperatorEntry& updates_cache(int output, int input);
  // Each output element depends only on the (broadcast) input elements at its position, whatever the layout.
  // It implies in_place(0) and in_place(1).
  OperatorEntry& elementwise();
  // It copies elements of any type without computing on them.
  OperatorEntry& moves_data();
  // Output 0 always shares the memory of input 0. It implies moves_data().
  OperatorEntry& view();
  // It handles float16 and bfloat16 itself.
  OperatorEntry& keeps_half();
  // Its shape rule serves the load alone: run() checks its inputs and sets every output. For control flow, sequences
  // and optionals. It implies keeps_half().
  OperatorEntry& dynamic();
  // It is never folded or merged with its twin.
  OperatorEntry& random();
};

// The table of operators. A name is "Type" in the default domain, otherwise "domain.Type".
class Registry {
 public:
  // All that the engine has.
  static const Registry& standard();

  // T is constructed from the node's Attributes, followed by `arguments`.
  template <class T, class... Arguments>
  OperatorEntry& add(const std::string& name, Since since, Arguments... arguments) {
    OperatorEntry& entry = line(name, since);
    entry.make = [=](Attributes& attributes) { return std::unique_ptr<Operator>(new T(attributes, arguments...)); };
    return entry;
  }

  OperatorEntry& expand(const std::string& name, Since since, Expansion expansion);

  // Null if the engine lacks the operator in the node's opset.
  const OperatorEntry* find(const Node& node) const;

  const std::map<std::string, std::map<int, OperatorEntry>, std::less<>>& lines() const { return lines_; }

 private:
  OperatorEntry& line(const std::string& name, Since since);

  std::map<std::string, std::map<int, OperatorEntry>, std::less<>> lines_;
};

// Throws InvalidModel unless the node has the inputs that its table line asks for.
void check_input_count(const OperatorEntry& entry, const Node& node);

// Checks the node's inputs and attributes on the way.
std::unique_ptr<Operator> make_operator(const OperatorEntry& entry, const Node& node);

}  // namespace whimbrel
