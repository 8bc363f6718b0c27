#include "exec/node_events.h"

#include <cstdio>
#include <cstring>

namespace whimbrel {
namespace {

int64_t bytes_of(const Value& value) {
  switch (value.kind()) {
    case ValueKind::Tensor:
      return static_cast<int64_t>(value.tensor().byte_size());
    case ValueKind::Map:
      return bytes_of(value.map_keys()) + bytes_of(value.map_values());
    case ValueKind::None:
      return 0;
    case ValueKind::Sequence:
      break;
  }
  int64_t total = 0;
  for (const Value& item : value.items()) total += bytes_of(item);
  return total;
}

void record(std::span<const Port> ports, std::vector<Shape>& shapes, int64_t& bytes) {
  for (const Port& port : ports) {
    const bool is_tensor = port.value != nullptr && port.value->kind() == ValueKind::Tensor;
    shapes.push_back(is_tensor ? port.value->tensor().shape() : Shape());
    if (port.value != nullptr) bytes += bytes_of(*port.value);
  }
}

std::string join(const std::vector<Shape>& shapes) {
  std::string text;
  for (const Shape& shape : shapes) text += (text.empty() ? "" : " ") + to_string(shape);
  return text;
}

// A floating-point number is a NaN or an infinity when its bits under `mask` are `bits`.
struct NonFinite {
  uint64_t mask;
  uint64_t bits;
};

std::optional<NonFinite> non_finite_pattern(ElementType type) {
  switch (type) {
    case ElementType::Float64:
      return NonFinite{0x7ffULL << 52, 0x7ffULL << 52};
    case ElementType::Float32:
      return NonFinite{0x7f800000, 0x7f800000};
    case ElementType::Float16:
      return NonFinite{0x7c00, 0x7c00};
    case ElementType::BFloat16:
      return NonFinite{0x7f80, 0x7f80};
    case ElementType::Float8E5M2:
      return NonFinite{0x7c, 0x7c};
    case ElementType::Float8E4M3FN:
      return NonFinite{0x7f, 0x7f};
    case ElementType::Float8E4M3FNUZ:
    case ElementType::Float8E5M2FNUZ:
      return NonFinite{0xff, 0x80};
    case ElementType::Float8E8M0:
      return NonFinite{0xff, 0xff};
    default:
      return std::nullopt;
  }
}

std::optional<int64_t> first_non_finite(const Value& value) {
  if (value.kind() == ValueKind::Sequence) {
    for (const Value& item : value.items()) {
      if (const auto found = first_non_finite(item)) return found;
    }
  }
  if (value.kind() != ValueKind::Tensor) return std::nullopt;
  const Tensor& tensor = value.tensor();
  const std::optional<NonFinite> pattern = non_finite_pattern(tensor.type());
  if (!pattern) return std::nullopt;
  const size_t size = element_size(tensor.type());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(tensor.raw_data()) + i * size, size);
    if ((bits & pattern->mask) == pattern->bits) return i;
  }
  return std::nullopt;
}

}  // namespace

NodeEvent begin_event(const Plan& plan, const Step& step, const Call::Site& site) {
  NodeEvent event{.name = step.origins.front()->name,
                  .op_type = step.op_name,
                  .index = step.origins.front()->index,
                  .owner_index = plan.owner_index,
                  .owner_attribute = plan.owner_attribute,
                  .provider = std::string(step.placement.provider)};
  for (const auto& origin : step.origins) event.origins.push_back(origin->name);
  record(site.inputs, event.input_shapes, event.input_bytes);
  return event;
}

void end_event(NodeEvent& event, const Call::Site& site) {
  record(site.outputs, event.output_shapes, event.output_bytes);
}

void print_event(const NodeEvent& event) {
  const std::string owner =
      event.owner_index < 0 ? "" : fmt::format(" in {} of #{}", event.owner_attribute, event.owner_index);
  const std::string line =
      fmt::format("whimbrel: #{}{} {} '{}': {} -> {}, {:.3f} ms", event.index, owner, event.op_type, event.name,
                  join(event.input_shapes), join(event.output_shapes), static_cast<double>(event.duration_ns) / 1e6);
  std::fputs((printable(line) + "\n").c_str(), stderr);
}

void expect_finite(const Step& step, const Call::Site& site, DeviceRun* device) {
  for (size_t i = 0; i < site.outputs.size(); ++i) {
    if (site.outputs[i].value == nullptr) continue;
    Value output = *site.outputs[i].value;
    if (device != nullptr) device->fetch({&output, 1});
    const std::optional<int64_t> position = first_non_finite(output);
    if (!position) continue;
    std::string others;
    for (size_t j = 1; j < step.origins.size(); ++j)
      others += (j == 1 ? "; it is fused with " : ", ") + step.origins[j]->label();
    fail(ErrorCode::InvalidArgument, "output {} is not finite: element {} is a NaN or an infinity{}", i, *position,
         others);
  }
}

}  // namespace whimbrel
