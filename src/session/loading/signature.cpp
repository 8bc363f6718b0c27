#include "session/loading/signature.h"

#include <algorithm>
#include <numeric>

#include "base/element_type.h"
#include "base/memory/buffer.h"

namespace whimbrel {
namespace {

std::string list_names(const std::vector<ValueInfo>& values) {
  constexpr size_t kMostListed = 12;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kMostListed); ++i)
    text += fmt::format("{}'{}'", i == 0 ? "" : ", ", values[i].name);
  if (values.size() > kMostListed) text += fmt::format(" and {} more", values.size() - kMostListed);
  return text.empty() ? "none" : text;
}

[[noreturn]] void mismatch(const ValueInfo& declared, const std::string& actual) {
  fail(ErrorCode::InvalidArgument, "input '{}' {}, but the model takes {}", declared.name, actual,
       describe_type(declared));
}

void check_type(const ValueInfo& declared, ElementType wanted, const Tensor& tensor, std::string_view part) {
  if (tensor.type() == ElementType::Undefined || (wanted != ElementType::Undefined && tensor.type() != wanted)) {
    mismatch(declared, fmt::format("has {} {}", part, tensor.type()));
  }
}

void check_tensor(const ValueInfo& declared, const Tensor& tensor) {
  check_type(declared, declared.element_type, tensor, "type");
  if (!declared.shape) return;
  const std::vector<Dimension>& sizes = *declared.shape;
  if (sizes.size() != tensor.rank()) {
    mismatch(declared,
             fmt::format("has rank {} (shape {}) instead of {}", tensor.rank(), tensor.shape(), sizes.size()));
  }
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].size < 0 || sizes[axis].size == tensor.shape()[axis]) continue;
    mismatch(declared, fmt::format("has shape {}, with size {} on axis {} instead of {}", tensor.shape(),
                                   tensor.shape()[axis], axis, sizes[axis].size));
  }
}

void check_value(const ValueInfo& declared, const Value& value) {
  if (declared.kind == ValueKind::None || (declared.optional && value.kind() == ValueKind::None)) return;
  if (value.kind() != declared.kind) {
    mismatch(declared, value.kind() == ValueKind::None ? "is empty" : fmt::format("is a {}", to_string(value.kind())));
  }
  if (value.kind() == ValueKind::Tensor) return check_tensor(declared, value.tensor());
  if (value.kind() == ValueKind::Map) {
    check_type(declared, declared.key_type, value.map_keys(), "keys of type");
    return check_type(declared, declared.element_type, value.map_values(), "values of type");
  }
  for (const Value& item : value.items()) {
    if (item.kind() == ValueKind::Tensor) check_type(declared, declared.element_type, item.tensor(), "an item of type");
  }
}

void expect_parts_on_host(const Value& value) {
  for (const Value& item : value.kind() == ValueKind::Sequence ? std::span(value.items()) : std::span<const Value>()) {
    item.kind() == ValueKind::Tensor ? expect_on_host(item.tensor()) : expect_parts_on_host(item);
  }
  if (value.kind() != ValueKind::Map) return;
  expect_on_host(value.map_keys());
  expect_on_host(value.map_values());
}

}  // namespace

Signature::Signature(const Model& model)
    : inputs_(input_signature(model)), outputs_(model.graph.outputs), inner_names_(node_output_names(model)) {
  std::sort(inner_names_.begin(), inner_names_.end());
  size_t position = 0;
  for (const auto* list : {&inputs_.required, &inputs_.overridable}) {
    for (const ValueInfo& input : *list) input_positions_.emplace(input.name, position++);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) output_positions_.emplace(outputs_[i].name, i);
}

RunRequest Signature::bind(const Inputs& inputs, const Strings& names) const {
  RunRequest request;
  bind_inputs(inputs, request);
  bind_outputs(names, request);
  return request;
}

void Signature::bind_inputs(const Inputs& inputs, RunRequest& request) const {
  const size_t required = inputs_.required.size();
  std::vector<const Value*>& values = request.inputs;
  values.resize(required + inputs_.overridable.size());
  for (const auto& [name, value] : inputs) {
    const auto known = input_positions_.find(name);
    if (known == input_positions_.end()) {
      fail(ErrorCode::InvalidArgument, "unknown input '{}'; the model's inputs are {}", name,
           list_names(inputs_.required));
    }
    const size_t position = known->second;
    const ValueInfo& declared =
        position < required ? inputs_.required[position] : inputs_.overridable[position - required];
    // ONNX Runtime checks no shape against a scalar's, and callers give it [1].
    const bool is_boxed = declared.shape && declared.shape->empty() && value.kind() == ValueKind::Tensor &&
                          value.tensor().rank() > 0 && value.tensor().size() == 1;
    const Value& fed = is_boxed ? request.reshaped.emplace_back(value.tensor().reshaped({})) : value;
    expect_parts_on_host(fed);
    check_value(declared, fed);
    if (std::exchange(values[position], &fed) != nullptr)
      fail(ErrorCode::InvalidArgument, "input '{}' is given twice", name);
  }
  for (size_t i = 0; i < inputs_.overridable.size(); ++i) {
    if (values[required + i] == nullptr && !defaults_.empty()) values[required + i] = &defaults_[i].second;
    if (values[required + i] != nullptr) request.graph.overridden.push_back(inputs_.overridable[i].name);
  }
  values.erase(std::remove(values.begin() + static_cast<ptrdiff_t>(required), values.end(), nullptr), values.end());
}

void Signature::bind_outputs(const Strings& names, RunRequest& request) const {
  if (names.empty()) {
    request.outputs.resize(outputs_.size());
    std::iota(request.outputs.begin(), request.outputs.end(), 0);
  }
  for (const std::string& name : names) {
    if (const auto declared = output_positions_.find(name); declared != output_positions_.end()) {
      request.outputs.push_back(declared->second);
    } else if (std::binary_search(inner_names_.begin(), inner_names_.end(), name)) {
      request.outputs.push_back(static_cast<int>(outputs_.size() + request.graph.exposed.size()));
      request.graph.exposed.push_back(name);
    } else {
      fail(ErrorCode::InvalidArgument, "unknown output '{}'; the model's outputs are {}", name, list_names(outputs_));
    }
  }
}

GraphRequest Signature::main_graph() const {
  GraphRequest request;
  for (const auto& input : defaults_) request.overridden.push_back(input.first);
  return request;
}

void Signature::check_missing(size_t index) const {
  if (!inputs_.required[index].optional) mismatch(inputs_.required[index], "is missing");
}

}  // namespace whimbrel
