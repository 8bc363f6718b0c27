#include "whimbrel/binding.h"

#include <algorithm>

#include "base/fail.h"

namespace whimbrel {

Binding::Binding(const Session& session) {
  for (const auto* list : {&session.inputs(), &session.overridable_initializers()}) {
    for (const ValueInfo& input : *list) known_inputs_.push_back(input.name);
  }
}

void Binding::bind_input(const std::string& name, Value value) {
  if (const auto bound = std::ranges::find(inputs_, name, &Inputs::value_type::first); bound != inputs_.end()) {
    bound->second = std::move(value);
    return;
  }
  if (std::ranges::count(known_inputs_, name) == 0) {
    std::string list;
    for (const std::string& known : known_inputs_) list += fmt::format("{}'{}'", list.empty() ? "" : ", ", known);
    fail(ErrorCode::InvalidArgument, "unknown input '{}'; the model's inputs are [{}]", name, list);
  }
  inputs_.emplace_back(name, std::move(value));
}

void Binding::bind_output(const std::string& name) { bind_output(name, Tensor()); }

void Binding::bind_output(const std::string& name, Tensor buffer) {
  const size_t index = std::ranges::find(output_names_, name) - output_names_.begin();
  if (index == output_names_.size()) {
    // With room in the other two first, the three lists grow together or not at all.
    buffers_.reserve(index + 1);
    outputs_.reserve(index + 1);
    output_names_.push_back(name);
    buffers_.emplace_back();
    outputs_.emplace_back();
  }
  outputs_[index] = buffer.type() != ElementType::Undefined ? Value(buffer) : Value();
  buffers_[index] = std::move(buffer);
}

void Binding::bind_output_on_device(const std::string& name) {
  static constexpr Device kOfTheSession{"the session"};
  bind_output(name, Tensor::on_device(ElementType::Undefined, {0}, kOfTheSession, nullptr));
}

void Binding::clear_inputs() { inputs_.clear(); }

void Binding::clear_outputs() {
  output_names_.clear();
  buffers_.clear();
  outputs_.clear();
}

}  // namespace whimbrel
