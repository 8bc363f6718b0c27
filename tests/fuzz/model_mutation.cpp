#include "fuzz/model_mutation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>

#include "fuzz/model_tree.h"

namespace whimbrel::fuzz {
namespace {

constexpr double kMostElements = 8192;
constexpr int kElementTypes = 29;

// The nodes met so far, by operator. They lend a model the attributes and words that it lacks.
std::map<std::string, std::vector<Field>> known_nodes;

class Mutation {
 public:
  Mutation(Field& model, Random& random) : model_(model), random_(random) { collect(model); }

  void apply() {
    const size_t choice = below(100);
    if (choice < 25) return change(Part::Attribute, &Mutation::change_attribute);
    if (choice < 42) return change(Part::Tensor, &Mutation::change_element);
    if (choice < 57) return change(Part::Tensor, &Mutation::change_shape);
    if (choice < 69) return change(Part::Tensor, &Mutation::change_size_everywhere);
    if (choice < 74) return change(Part::Tensor, &Mutation::change_type);
    if (choice < 80) return change(Part::Tensor, &Mutation::change_role);
    if (choice < 86) return change(Part::Node, &Mutation::borrow);
    if (choice < 94) return change(Part::Node, &Mutation::rewire);
    if (choice < 96) return change(Part::Graph, &Mutation::change_interface);
    if (choice < 98) return change(Part::Opset, &Mutation::change_opset);
    model_.one(kModelVersion, Part::Integer).integer = static_cast<int64_t>(below(128));
  }

 private:
  void collect(Field& message) {
    parts_[message.part].push_back(&message);
    if (message.part == Part::Node) remember(message);
    for (Field& field : message.fields) {
      const bool names_a_value = (message.part == Part::Tensor && field.number == kTensorName) ||
                                 (message.part == Part::Declaration && field.number == kName) ||
                                 (message.part == Part::Node && field.number == kNodeOutput);
      if (names_a_value) names_.push_back(field.bytes);
      if (field.part > Part::Bytes) collect(field);
    }
  }

  void remember(Field& node) {
    std::vector<Field>& nodes = known_nodes[node.one(kNodeType).bytes];
    if (nodes.size() < 16) return nodes.push_back(node);
    if (below(16) == 0) nodes[below(nodes.size())] = node;
  }

  void change(Part part, void (Mutation::*how)(Field&)) {
    if (!parts_[part].empty()) return (this->*how)(*pick(parts_[part]));
    if (!parts_[Part::Node].empty()) borrow(*pick(parts_[Part::Node]));
  }

  size_t below(size_t end) { return random_() % end; }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

  int64_t integer_near(int64_t old) {
    const auto bits = static_cast<uint64_t>(old);
    if (below(3) == 0) return static_cast<int64_t>(below(9)) - 3;
    if (below(2) == 0) return static_cast<int64_t>(pick<uint64_t>({bits + 1, bits - 1, bits * 2, bits / 2, -bits}));
    if (below(2) == 0) return pick<int64_t>({7, 8, 15, 16, 17, 32, 33, 64, 65, 128, 255, 256, 1000, -1000});
    const uint64_t edge = (uint64_t{1} << pick<int>({16, 30, 31, 32, 40, 61, 62, 63, 63})) + below(3) - 1;
    return static_cast<int64_t>(below(4) == 0 ? -edge : edge);
  }

  float odd_float() {
    if (below(2) == 0) return static_cast<float>(integer_near(1));
    return pick<float>({0.5F, -0.5F, 1.5F, 0.01F, 1e-10F, 1e-40F, 3e38F, -3e38F, INFINITY, -INFINITY, NAN});
  }

  void change_attribute(Field& attribute) {
    std::vector<Field>& fields = attribute.fields;
    // The fields from 2 to 9 hold values, and those from 7 on are lists.
    std::vector<size_t> values;
    for (size_t i = 0; i < fields.size(); ++i) {
      if (fields[i].number >= 2 && fields[i].number <= 9) values.push_back(i);
    }
    if (values.empty()) return;
    const auto at = fields.begin() + static_cast<ptrdiff_t>(pick(values));
    if (at->number >= 7 && below(4) == 0) {
      below(2) == 0 ? fields.erase(at) : fields.insert(at, Field(*at));
    } else if (at->part == Part::Bytes) {
      at->bytes = mutate_bytes(at->bytes, random_);
    } else if (at->part == Part::Float) {
      at->integer = std::bit_cast<uint32_t>(odd_float());
    } else {
      at->integer = integer_near(at->integer);
      if (below(4) > 0) return;
      for (const size_t index : values) fields[index].integer = at->integer;
    }
  }

  static ElementType type_of(Field& tensor) {
    return static_cast<ElementType>(tensor.one(kTensorType, Part::Integer).integer);
  }

  void change_element(Field& tensor) {
    const ElementType type = type_of(tensor);
    if (const std::vector<Field*> strings = tensor.all(kTensorString); !strings.empty()) {
      std::string& text = pick(strings)->bytes;
      text = mutate_bytes(text, random_);
      return;
    }
    std::string& bytes = tensor.one(kTensorBytes).bytes;
    const size_t width = std::clamp(bit_width(type) / 8, 1, 8);
    if (bytes.size() < width) return;
    char* element = &bytes[below(bytes.size() / width) * width];
    int64_t bits = 0;
    std::memcpy(&bits, element, width);
    bits = type == ElementType::Float32   ? std::bit_cast<uint32_t>(odd_float())
           : type == ElementType::Float64 ? std::bit_cast<int64_t>(static_cast<double>(odd_float()))
                                          : integer_near(bits);
    std::memcpy(element, &bits, width);
    if (below(6) > 0) return;
    for (size_t at = 0; at + width <= bytes.size(); at += width) std::memcpy(&bytes[at], &bits, width);
  }

  // The elements repeat to fill the shape. An empty tensor may have dimensions of any size.
  static void refill(Field& tensor, const Shape& shape) {
    double elements = 1;
    for (const int64_t size : shape) elements *= size < 0 ? INFINITY : static_cast<double>(size);
    if (!(elements <= kMostElements)) return;
    const auto count = static_cast<size_t>(elements);
    const ElementType type = type_of(tensor);
    std::string old = tensor.one(kTensorBytes).bytes;
    if (old.empty()) old = std::string("\1\0\0\0\0\0\0\0", 8);
    std::vector<std::string> strings;
    for (const Field* text : tensor.all(kTensorString)) strings.push_back(text->bytes);
    if (strings.empty()) strings = {"1"};

    for (const Number number : {kTensorDim, kTensorBytes, kTensorString}) tensor.erase(number);
    for (const int64_t size : shape) tensor.fields.push_back({kTensorDim, Part::Integer, size});
    if (type == ElementType::String) {
      for (size_t i = 0; i < count; ++i)
        tensor.fields.push_back({kTensorString, Part::Bytes, 0, strings[i % strings.size()]});
      return;
    }
    std::string& bytes = tensor.one(kTensorBytes).bytes;
    const size_t size = (count * bit_width(type) + 7) / 8;
    while (bytes.size() < size) bytes += old;
    bytes.resize(size);
  }

  void change_shape(Field& tensor) {
    Shape shape = tensor.dims();
    const size_t choice = shape.empty() ? 0 : below(8);
    if (choice == 0) {
      shape.insert(shape.begin() + below(shape.size() + 1), pick<int64_t>({0, 1, 1, 2}));
    } else if (choice == 1) {
      shape.erase(shape.begin() + below(shape.size()));
    } else {
      int64_t& size = shape[below(shape.size())];
      size = choice == 2 ? 0 : integer_near(size);
    }
    refill(tensor, shape);
  }

  // Sizes that must agree still do, so the change gets past the shape rules to the kernels.
  void change_size_everywhere(Field& example) {
    const Shape sizes = example.dims();
    if (sizes.empty()) return change_element(example);
    const int64_t old = sizes[below(sizes.size())];
    const int64_t size = below(3) == 0 ? 0 : integer_near(old);
    const bool in_values = below(2) == 0;
    for (Field* tensor : parts_[Part::Tensor]) {
      Shape shape = tensor->dims();
      std::replace(shape.begin(), shape.end(), old, size);
      if (shape != tensor->dims()) refill(*tensor, shape);
      if (!in_values || type_of(*tensor) != ElementType::Int64) continue;
      std::string& bytes = tensor->one(kTensorBytes).bytes;
      for (size_t at = 0; at + sizeof(old) <= bytes.size(); at += sizeof(old)) {
        if (std::memcmp(&bytes[at], &old, sizeof(old)) == 0) std::memcpy(&bytes[at], &size, sizeof(size));
      }
    }
    for (Field* attribute : in_values ? parts_[Part::Attribute] : std::vector<Field*>()) {
      for (Field& field : attribute->fields) {
        if (field.number <= 9 && field.part == Part::Integer && field.integer == old) field.integer = size;
      }
    }
  }

  void change_type(Field& example) {
    const ElementType old = type_of(example);
    const auto type = below(2) == 0 ? pick<int64_t>({1, 2, 3, 6, 7, 8, 9, 10, 11}) : below(kElementTypes);
    const bool everywhere = below(2) == 0;
    for (Field* tensor : parts_[Part::Tensor]) {
      if (tensor != &example && !(everywhere && type_of(*tensor) == old)) continue;
      tensor->one(kTensorType).integer = static_cast<int64_t>(type);
      refill(*tensor, tensor->dims());
    }
  }

  // See targets/run.cpp.
  void change_role(Field& tensor) {
    tensor.one(kTensorDoc).bytes = pick<const char*>({"", "", "", "fed ", "fed ?", "fed ??", "fed ????????", "fed *"});
  }

  // Takes an attribute from another node of the operator, drops one, or becomes another operator.
  void borrow(Field& node) {
    const size_t choice = below(6);
    if (choice == 0) {
      const std::vector<Field*> attributes = node.all(kNodeAttribute);
      if (!attributes.empty()) node.fields.erase(node.fields.begin() + (pick(attributes) - node.fields.data()));
    } else if (choice == 1) {
      const Field other =
          pick(std::next(known_nodes.begin(), static_cast<ptrdiff_t>(below(known_nodes.size())))->second);
      std::erase_if(node.fields, [](const Field& field) { return field.number >= kNodeType; });
      std::copy_if(other.fields.begin(), other.fields.end(), std::back_inserter(node.fields),
                   [](const Field& field) { return field.number >= kNodeType; });
    } else if (Field other = pick(known_nodes.at(node.one(kNodeType).bytes)); !other.all(kNodeAttribute).empty()) {
      Field& attribute = *pick(other.all(kNodeAttribute));
      for (Field* own : node.all(kNodeAttribute)) {
        if (own->one(kName).bytes == attribute.one(kName).bytes) return void(*own = attribute);
      }
      node.fields.push_back(attribute);
    }
  }

  void rewire(Field& node) {
    const Number side = below(3) == 0 ? kNodeOutput : kNodeInput;
    const std::string name = below(3) == 0 || names_.empty() ? ""
                             : side == kNodeInput            ? pick(names_)
                                                             : "v" + std::to_string(below(1000));
    const std::vector<Field*> ports = node.all(side);
    const size_t choice = ports.empty() ? 0 : below(4);
    if (choice == 0) {
      node.fields.push_back({side, Part::Bytes, 0, name});
    } else if (choice == 1) {
      node.fields.erase(node.fields.begin() + (ports.back() - node.fields.data()));
    } else {
      pick(ports)->bytes = name;
    }
    // The graph follows, so that it neither asks for a value that has gone nor leaves a new one unused.
    if (side == kNodeOutput && below(4) > 0) return_the_outputs_of(node);
  }

  void return_the_outputs_of(Field& node) {
    std::vector<Field> declarations;
    for (const Field* output : node.all(kNodeOutput)) {
      if (!output->bytes.empty()) declarations.push_back(declaration(kGraphOutput, output->bytes));
    }
    Field& graph = model_.one(kModelGraph, Part::Graph);
    graph.erase(kGraphOutput);
    graph.fields.insert(graph.fields.end(), declarations.begin(), declarations.end());
  }

  static Field declaration(Number side, const std::string& name) {
    return {side, Part::Declaration, 0, "", {{kName, Part::Bytes, 0, name}}};
  }

  void change_interface(Field& graph) {
    const Number side = below(4) == 0 ? kGraphInput : kGraphOutput;
    const std::vector<Field*> declared = graph.all(side);
    if (!declared.empty() && below(3) == 0) {
      graph.fields.erase(graph.fields.begin() + (pick(declared) - graph.fields.data()));
    } else if (!names_.empty()) {
      graph.fields.push_back(declaration(side, pick(names_)));
    }
  }

  void change_opset(Field& opset) {
    opset.one(kOpsetVersion, Part::Integer).integer = 1 + static_cast<int64_t>(below(28));
  }

  Field& model_;
  Random& random_;
  std::map<Part, std::vector<Field*>> parts_;
  std::vector<std::string> names_;
};

}  // namespace

std::string mutate_model(std::string model, Random& random) {
  std::optional<Field> tree = parse_model(model);
  if (!tree) return mutate_bytes(std::move(model), random);
  // A second change often mends what the first has broken.
  do Mutation(*tree, random).apply();
  while (random() % 3 == 0);
  return serialize(*tree);
}

}  // namespace whimbrel::fuzz
