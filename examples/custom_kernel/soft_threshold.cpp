// Registers an operator that moves each element towards zero, and runs a node of it.

#include <algorithm>
#include <iostream>
#include <whimbrel/whimbrel.hpp>

namespace {

// Called at load, for each node of the operator.
whimbrel::Kernel make_kernel(const whimbrel::KernelNode& node) {
  const float by = std::get<float>(node.attributes.at("by"));
  return [by](whimbrel::KernelCall& call) {
    const whimbrel::Tensor& x = call.inputs()[0].tensor();
    whimbrel::Tensor y = call.allocate(x.type(), x.shape());
    std::ranges::transform(x.values<float>(), y.values<float>().begin(),
                           [by](float value) { return value - std::clamp(value, -by, by); });
    return std::vector<whimbrel::Value>{y};
  };
}

}  // namespace

int main() {
  // A whimbrel::Session takes the same options.
  const whimbrel::SessionOptions options{.custom_operators = {{"example", "SoftThreshold", make_kernel}}};
  const whimbrel::SingleNode node{.type = "SoftThreshold", .attributes = {{"by", 1.0F}}, .domain = "example"};
  const whimbrel::Tensor x = whimbrel::Tensor::from({3}, std::vector<float>{-3, 0.5, 2});
  const std::vector<whimbrel::Value> results = whimbrel::run_node(node, {x}, options);
  for (const float value : results[0].tensor().values<float>()) std::cout << value << '\n';
}
