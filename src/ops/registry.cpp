#include "ops/registry.h"

#include "model/graph/graph.h"

namespace whimbrel {

OperatorEntry& OperatorEntry::inputs(int least, int most) {
  least_inputs = least;
  most_inputs = most;
  return *this;
}

OperatorEntry& OperatorEntry::in_place(int input) {
  in_place_inputs |= 1U << input;
  return *this;
}

OperatorEntry& OperatorEntry::updates_cache(int output, int input) {
  cache_outputs_and_inputs.emplace_back(output, input);
  return *this;
}

OperatorEntry& OperatorEntry::elementwise() {
  is_elementwise = true;
  return in_place(0).in_place(1);
}

OperatorEntry& OperatorEntry::moves_data() {
  half_inputs = HalfInputs::Either;
  return *this;
}

OperatorEntry& OperatorEntry::view() {
  is_view = true;
  return moves_data();
}

OperatorEntry& OperatorEntry::keeps_half() {
  half_inputs = HalfInputs::Keep;
  return *this;
}

OperatorEntry& OperatorEntry::dynamic() {
  is_dynamic = true;
  return keeps_half();
}

OperatorEntry& OperatorEntry::random() {
  is_random = true;
  return *this;
}

OperatorEntry& Registry::line(const std::string& name, Since since) {
  const auto [entry, is_new] = lines_[name].try_emplace(since.opset);
  if (!is_new) fail(ErrorCode::Internal, "{} is listed twice for opset {}", name, since.opset);
  return entry->second;
}

OperatorEntry& Registry::expand(const std::string& name, Since since, Expansion expansion) {
  OperatorEntry& entry = line(name, since);
  entry.expansion = expansion;
  return entry;
}

const OperatorEntry* Registry::find(const Node& node) const {
  // A later opset may have changed what any standard operator means.
  if (node.opset > kNewestOpset && node.op.find('.') == std::string::npos) return nullptr;
  const auto versions = lines_.find(node.op);
  if (versions == lines_.end()) return nullptr;
  const auto later = versions->second.upper_bound(node.opset);
  return later == versions->second.begin() ? nullptr : &std::prev(later)->second;
}

void check_input_count(const OperatorEntry& entry, const Node& node) {
  for (int i = 0; i < entry.least_inputs; ++i) {
    if (node.input(i) == nullptr) fail(ErrorCode::InvalidModel, "input {} is missing", i);
  }
  for (int i = entry.most_inputs; i < node.explicit_inputs(); ++i) {
    if (node.input(i) == nullptr) continue;
    fail(ErrorCode::InvalidModel, "it has {} inputs, but {} takes at most {} in opset {}", node.explicit_inputs(),
         node.op, entry.most_inputs, node.opset);
  }
}

std::unique_ptr<Operator> make_operator(const OperatorEntry& entry, const Node& node) {
  check_input_count(entry, node);
  Attributes attributes(node);
  std::unique_ptr<Operator> op = entry.make(attributes);
  attributes.expect_all_read();
  return op;
}

}  // namespace whimbrel
