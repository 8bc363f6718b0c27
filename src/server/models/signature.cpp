#include "server/models/signature.h"

#include <algorithm>
#include <numeric>

#include "server/runtime/refusal.h"

namespace whimbrel::server {
namespace {

// A value of unknown type is checked when it is seen.
bool can_travel(const ValueInfo& value) {
  if (value.kind != ValueKind::Tensor) return value.kind == ValueKind::None;
  return value.element_type == ElementType::Undefined || !datatype_of(value.element_type).empty();
}

size_t place_of(const std::string& name, const std::unordered_map<std::string, size_t>& places,
                const std::vector<ValueInfo>& values, std::string_view role) {
  constexpr size_t kMostListed = 12;
  if (const auto found = places.find(name); found != places.end()) return found->second;
  std::string names;
  for (size_t i = 0; i < std::min(values.size(), kMostListed); ++i)
    names += fmt::format("{}'{}'", i == 0 ? "" : ", ", values[i].name);
  if (values.size() > kMostListed) names += fmt::format(" and {} more", values.size() - kMostListed);
  reject("the model has no {} '{}'; it has {}", role, name, names.empty() ? "none" : names);
}

bool fits(const Shape& shape, const std::vector<Dimension>& declared) {
  return std::equal(shape.begin(), shape.end(), declared.begin(), declared.end(),
                    [](int64_t size, const Dimension& wanted) { return wanted.size < 0 || wanted.size == size; });
}

}  // namespace

Signature::Signature(const Session& session) : inputs(session.inputs()) {
  for (const ValueInfo& input : inputs) {
    if (!can_travel(input)) reject("input '{}' is {}, which the protocol cannot carry", input.name, input.type);
  }
  for (const ValueInfo& output : session.outputs())
    can_travel(output) ? outputs.push_back(output) : left_out.push_back(output.name);
  if (outputs.empty()) reject("no output is a tensor of a type that the protocol can carry");
  for (size_t i = 0; i < inputs.size(); ++i) input_places_.emplace(inputs[i].name, i);
  for (size_t i = 0; i < outputs.size(); ++i) output_places_.emplace(outputs[i].name, i);
}

void Signature::check_batchable() const {
  if (!left_out.empty()) reject("batching is on, but output '{}' cannot be split into rows", left_out[0]);
  for (const ValueInfo& input : inputs) {
    if (input.shape && (input.shape->empty() || input.shape->front().size >= 0))
      reject("batching is on, but input '{}' is {}, without a free first axis", input.name, describe_type(input));
  }
}

void Signature::check(const Inputs& given) const {
  std::vector<bool> seen(inputs.size());
  for (const auto& [name, value] : given) {
    const size_t place = place_of(name, input_places_, inputs, "input");
    const ValueInfo& input = inputs[place];
    const Tensor& tensor = value.tensor();
    if (seen[place]) reject("input '{}' is given twice", name);
    seen[place] = true;
    if (input.element_type != ElementType::Undefined && tensor.type() != input.element_type)
      reject("input '{}' is {}, but the model takes {}", name, datatype_of(tensor.type()),
             datatype_of(input.element_type));
    const bool is_boxed_scalar = input.shape && input.shape->empty() && tensor.size() == 1;
    if (input.shape && !is_boxed_scalar && !fits(tensor.shape(), *input.shape))
      reject("input '{}' has the shape {}, but the model takes {}", name, to_string(tensor.shape()),
             describe_type(input));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!seen[i] && !inputs[i].optional) reject("input '{}' is missing", inputs[i].name);
  }
}

std::vector<size_t> Signature::choose(const std::vector<RequestedOutput>& requested) const {
  std::vector<size_t> places(requested.empty() ? outputs.size() : 0);
  std::iota(places.begin(), places.end(), 0);
  std::vector<bool> seen(outputs.size());
  for (const RequestedOutput& output : requested) {
    const size_t place = place_of(output.name, output_places_, outputs, "output");
    if (seen[place]) reject("output '{}' is asked for twice", output.name);
    seen[place] = true;
    places.push_back(place);
  }
  return places;
}

Inputs Signature::sample_inputs() const {
  Inputs sample;
  for (const ValueInfo& input : inputs) {
    Shape shape;
    for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>(1)))
      shape.push_back(axis.size < 0 ? 1 : axis.size);
    // A file may declare any size.
    if (element_count(shape) > INT32_MAX) throw Error(ErrorCode::LimitExceeded, "an input is too large to make up");
    sample.emplace_back(input.name, Tensor(input.element_type, shape));
  }
  return sample;
}

}  // namespace whimbrel::server
