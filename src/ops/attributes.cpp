#include "ops/attributes.h"

#include <algorithm>
#include <array>

#include "model/graph/graph.h"

namespace whimbrel {
namespace {

template <class T>
const T& content(const Attribute& attribute) {
  if (const T* value = std::get_if<T>(&attribute.value)) return *value;
  constexpr std::array<std::string_view, std::variant_size_v<Attribute::Content>> kNames{
      "an int",   "a float", "a string", "a list of ints", "a list of floats", "a list of strings",
      "a tensor", "a graph", "a type"};
  fail(ErrorCode::InvalidModel, "attribute '{}' is {}, but must be {}", attribute.name, kNames[attribute.value.index()],
       kNames[Attribute::Content(std::in_place_type<T>).index()]);
}

ElementType element_type(const Attribute& attribute) {
  const int64_t number = content<int64_t>(attribute);
  if (number != static_cast<int32_t>(number) || bit_width(static_cast<ElementType>(number)) == 0) {
    fail(ErrorCode::InvalidModel, "attribute '{}' is {}, which is no element type", attribute.name, number);
  }
  return static_cast<ElementType>(number);
}

}  // namespace

Attributes::Attributes(const Node& node) : node_(node), read_(node.attributes.size()) {}

int Attributes::opset() const { return node_.opset; }
int Attributes::inputs() const { return node_.explicit_inputs(); }
int Attributes::outputs() const { return static_cast<int>(node_.outputs().size()); }
bool Attributes::has_input(int index) const { return node_.input(index) != nullptr; }
bool Attributes::has_output(int index) const { return node_.output(index) != nullptr; }

const Attribute* Attributes::read(std::string_view name) {
  const Attribute* attribute = node_.find(name);
  if (attribute != nullptr) read_[attribute - node_.attributes.data()] = true;
  return attribute;
}

template <class T>
std::optional<T> Attributes::find(std::string_view name) {
  const Attribute* attribute = read(name);
  if (attribute == nullptr) return std::nullopt;
  if constexpr (std::is_same_v<T, bool>) {
    return content<int64_t>(*attribute) != 0;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return content<ConstantPtr>(*attribute)->tensor();
  } else if constexpr (std::is_same_v<T, ElementType>) {
    return element_type(*attribute);
  } else {
    return content<T>(*attribute);
  }
}

template std::optional<int64_t> Attributes::find(std::string_view);
template std::optional<bool> Attributes::find(std::string_view);
template std::optional<float> Attributes::find(std::string_view);
template std::optional<std::string> Attributes::find(std::string_view);
template std::optional<Ints> Attributes::find(std::string_view);
template std::optional<Floats> Attributes::find(std::string_view);
template std::optional<Strings> Attributes::find(std::string_view);
template std::optional<Tensor> Attributes::find(std::string_view);
template std::optional<ConstantPtr> Attributes::find(std::string_view);
template std::optional<ElementType> Attributes::find(std::string_view);
template std::optional<TypeAttribute> Attributes::find(std::string_view);

std::optional<Attributes::GraphSignature> Attributes::find_graph(std::string_view name) {
  const Attribute* attribute = read(name);
  if (attribute == nullptr) return std::nullopt;
  const Graph& graph = *content<GraphPtr>(*attribute);
  return GraphSignature{static_cast<int>(graph.inputs().size()) - node_.captures,
                        static_cast<int>(graph.outputs().size()), &graph};
}

Attributes::GraphSignature Attributes::require_graph(std::string_view name) {
  const auto signature = find_graph(name);
  if (!signature) missing(name);
  return *signature;
}

int Attributes::position(std::string_view name, std::initializer_list<std::string_view> words) {
  const std::optional<std::string> word = find<std::string>(name);
  if (!word || (word->empty() && name == "auto_pad")) return 0;
  const auto* found = std::find(words.begin(), words.end(), *word);
  if (found != words.end()) return static_cast<int>(found - words.begin());
  std::string allowed;
  for (const std::string_view option : words) allowed += fmt::format("{}'{}'", allowed.empty() ? "" : ", ", option);
  fail(ErrorCode::InvalidModel, "attribute '{}' is '{}', but must be one of {}", name, *word, allowed);
}

void Attributes::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read(name);
}

const Node& Attributes::whole_node() {
  read_.assign(read_.size(), true);
  return node_;
}

void Attributes::missing(std::string_view name) { fail(ErrorCode::InvalidModel, "attribute '{}' is missing", name); }

void Attributes::expect_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    const std::string& name = node_.attributes[i].name;
    // ONNX reserves two underscores for tools' notes, and consumed_inputs was a hint to optimisers before opset 6.
    if (read_[i] || name.starts_with("__") || name == "consumed_inputs") continue;
    fail(ErrorCode::InvalidModel, "{} has no attribute '{}' in opset {}", node_.op, name, node_.opset);
  }
}

}  // namespace whimbrel
