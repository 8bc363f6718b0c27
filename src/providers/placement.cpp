#include "providers/placement.h"

#include <algorithm>

namespace whimbrel {
namespace {

using enum ElementType;

// Up to here, arithmetic on the host's own values is taken for arithmetic on sizes.
constexpr int64_t kFewElements = 64;
constexpr size_t kMostNodesNamed = 5;

template <class List, class Item>
bool contains(const List& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) { return contains(names, node.op); }

bool is_small(const Edge* edge) {
  if (edge == nullptr) return true;
  double count = 1;
  for (const Dim size : edge->facts.shape.value_or(Dims{Dim::unknown()})) {
    if (!size.is_number()) return false;
    count *= static_cast<double>(size.number());
  }
  return count <= kFewElements;
}

bool is_small_node(const Node& node) {
  return std::ranges::all_of(node.inputs(), is_small) && std::ranges::all_of(node.outputs(), is_small);
}

bool is_product(const Node& node) {
  return node.op.find("MatMul") != std::string::npos || node.op.find("Conv") != std::string::npos || node.op == "Gemm";
}

// Anything but work on shapes, indices and control flow, moving elements, and drawing random numbers.
bool is_heavy(const Node& node, const OperatorEntry& entry) {
  const auto is_number = [](const Edge* edge) {
    return edge != nullptr && (edge->facts.type == Undefined || is_floating(edge->facts.type));
  };
  if (is_small_node(node)) return false;
  if (is_product(node) || node.op.starts_with(kCustomPrefix)) return true;
  if (entry.is_dynamic || entry.is_random || entry.half_inputs == HalfInputs::Either) return false;
  if (is_one_of(node, {"Cast", "CastLike", "Range", "ConstantOfShape", "EyeLike", "OneHot", "NonZero", "ArgMax",
                       "ArgMin", "Scatter", "ScatterElements", "ScatterND", "com.microsoft.GatherBlockQuantized"})) {
    return false;
  }
  return std::ranges::any_of(node.inputs(), is_number) || std::ranges::any_of(node.outputs(), is_number);
}

bool reads_elements(const Node& node, const OperatorEntry& entry, int index) {
  if (index == 0) return !entry.is_view && !is_one_of(node, {"Shape", "Size", "RandomNormalLike", "RandomUniformLike"});
  return node.op != "CastLike";
}

}  // namespace

Placement DevicePlacer::place(const Node& node, const OperatorEntry& entry, std::unique_ptr<Operator>& op,
                              Preparation& load, bool host_only) {
  std::optional<DeviceKernel> kernel = host_only ? std::nullopt : find_kernel(node, *op);
  if (kernel && follows_host(node, entry, *kernel)) kernel.reset();
  Placement placement;
  for (int i = 0; i < node.explicit_inputs(); ++i) {
    const bool is_read = kernel ? contains(kernel->host_inputs, i) : reads_elements(node, entry, i);
    if (is_read && node.input(i) != nullptr && !node.input(i)->constant) placement.host_inputs.push_back(i);
  }
  if (kernel) {
    op = kernel->make_operator(std::move(op));
  } else if (strict_ && is_heavy(node, entry)) {
    refused_.push_back(node.label());
  }
  op->prepare(load);

  const Location location = kernel            ? Location::Device
                            : entry.is_view   ? location_of(node.input(0))
                            : node.op == "If" ? Location::Either
                                              : Location::Host;
  for (const Edge* output : node.outputs()) locations_[output] = location;
  if (location == Location::Device) placement.provider = provider_;
  return placement;
}

void DevicePlacer::finish() {
  if (refused_.empty()) return;
  std::string nodes;
  for (size_t i = 0; i < std::min(refused_.size(), kMostNodesNamed); ++i) nodes += (i > 0 ? ", " : "") + refused_[i];
  if (refused_.size() > kMostNodesNamed) nodes += fmt::format(" and {} more", refused_.size() - kMostNodesNamed);
  fail(ErrorCode::UnsupportedOperator, "strict_placement is set, but heavy work would run on the CPU: {}", nodes);
}

DevicePlacer::Location DevicePlacer::location_of(const Edge* edge) const {
  const auto known = locations_.find(edge);
  return known == locations_.end() ? Location::Either : known->second;
}

// Moving the host's elements, or working out its sizes and masks, is not worth an upload.
bool DevicePlacer::follows_host(const Node& node, const OperatorEntry& entry, const DeviceKernel& kernel) const {
  bool has_variable = false;
  for (int i = 0; i < node.explicit_inputs(); ++i) {
    const Edge* input = node.input(i);
    if (input == nullptr || input->constant || contains(kernel.host_inputs, i)) continue;
    if (location_of(input) != Location::Host) return false;
    has_variable = true;
  }
  const bool only_moves = entry.half_inputs == HalfInputs::Either;
  const bool has_floats =
      node.input(0)->facts.type == Float32 || node.output() == nullptr || node.output()->facts.type == Float32;
  return has_variable && !is_product(node) && (only_moves || !has_floats || is_small_node(node));
}

}  // namespace whimbrel
