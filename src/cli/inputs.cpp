#include "cli/inputs.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "cli/files.h"
#include "cli/npy.h"
#include "cli/npz.h"
#include "cli/reject.h"

namespace whimbrel::cli {
namespace {

const ValueInfo* find_declared(const Session& session, std::string_view name) {
  for (const auto* list : {&session.inputs(), &session.overridable_initializers()}) {
    const auto found = std::find_if(list->begin(), list->end(), [&](const auto& info) { return info.name == name; });
    if (found != list->end()) return &*found;
  }
  return nullptr;
}

Value* find_given(Inputs& inputs, std::string_view name) {
  const auto found = std::find_if(inputs.begin(), inputs.end(), [&](const auto& input) { return input.first == name; });
  return found == inputs.end() ? nullptr : &found->second;
}

std::string input_names(const Session& session) {
  std::string names;
  for (const ValueInfo& info : session.inputs()) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", info.name);
  return names.empty() ? "none" : names;
}

const std::string& only_input(const Session& session) {
  if (session.inputs().size() != 1) reject("NAME= is needed, as the model's inputs are {}", input_names(session));
  return session.inputs().front().name;
}

/// Splits NAME=VALUE. Both a name and a path may hold '=', so the model's own names decide. NAME is "" if absent.
std::pair<std::string, std::string> split_name(const Session& session, const std::string& argument) {
  size_t at = argument.rfind('=');
  while (at != std::string::npos && find_declared(session, argument.substr(0, at)) == nullptr) {
    at = at == 0 ? std::string::npos : argument.rfind('=', at - 1);
  }
  std::error_code ignored;
  if (at == std::string::npos && !std::filesystem::exists(argument, ignored)) at = argument.find('=');
  if (at == std::string::npos) return {"", argument};
  return {argument.substr(0, at), argument.substr(at + 1)};
}

Inputs read_npz(std::string_view bytes, const std::string& name) {
  const NpzArchive archive(bytes);
  const std::vector<std::string>& names = archive.names();
  if (!name.empty() && names.size() == 1) return {{name, archive.read(0)}};
  Inputs arrays;
  for (size_t i = 0; i < names.size(); ++i) {
    if (name.empty() || names[i] == name) arrays.emplace_back(names[i], archive.read(i));
  }
  if (arrays.empty() && !name.empty()) reject("none of its {} arrays is named '{}'", names.size(), name);
  return arrays;
}

Inputs read_arrays(const Session& session, const std::string& name, const std::filesystem::path& path) {
  const auto chosen_name = [&] { return name.empty() ? only_input(session) : name; };
  if (path.extension() == ".pb") return {{concerning(path.string(), chosen_name), read_tensor_proto(path)}};
  return concerning(path.string(), [&]() -> Inputs {
    const std::string bytes = read_file(path);
    if (is_npz(bytes)) return read_npz(bytes, name);
    if (!is_npy(bytes)) reject("{}", bytes.empty() ? "the file is empty" : "this is not a .npy, .npz or .pb file");
    return {{chosen_name(), parse_npy(bytes)}};
  });
}

/// "1x128" or "1,128"; "" is a scalar.
Shape parse_shape(std::string_view text) {
  Shape shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t stop = std::min(text.find_first_of("x,", start), text.size());
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.data() + start, text.data() + stop, size);
    if (error != std::errc() || end != text.data() + stop || size < 0) reject("'{}' is not a shape like 1x128", text);
    shape.push_back(size);
    start = stop + 1;
  }
  return shape;
}

/// Integers may be indices, masks or divisors, and 1 suits them all. Real numbers lie in [0.5, 1).
Tensor make_up_tensor(ElementType type, const Shape& shape) {
  Tensor tensor(type, shape);
  std::minstd_rand random;
  const auto fill = [&](auto half_or_one, uint64_t random_bits) {
    auto* elements = static_cast<decltype(half_or_one)*>(tensor.raw_data());
    std::generate_n(elements, tensor.size(), [&] { return half_or_one | (random() & random_bits); });
  };
  switch (type) {
    case ElementType::Float64:
      fill(uint64_t{0x3FE8} << 48, 0x7FFFFFFF);
      break;
    case ElementType::Float32:
      fill(uint32_t{0x3F000000}, 0x7FFFFF);
      break;
    case ElementType::Float16:
      fill(uint16_t{0x3800}, 0x3FF);
      break;
    case ElementType::BFloat16:
      fill(uint16_t{0x3F00}, 0x7F);
      break;
    case ElementType::String:
      std::fill_n(tensor.data<std::string>(), tensor.size(), "a");
      break;
    default:
      for (size_t at = 0; at < tensor.byte_size(); at += std::max(bit_width(type) / 8, 1)) {
        static_cast<uint8_t*>(tensor.raw_data())[at] = 1;
      }
  }
  return tensor;
}

// The first row stays full, and the last becomes about half padding.
void make_ragged_if_mask(std::string name, Tensor& tensor) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const Shape& shape = tensor.shape();
  const bool is_plain = tensor.type() != ElementType::String && bit_width(tensor.type()) >= 8;
  if (name.find("mask") == std::string::npos || !is_plain || shape.size() < 2 || shape[0] * shape[1] != tensor.size())
    return;
  if (tensor.type() == ElementType::Float32) std::ranges::fill(tensor.values<float>(), 1.0F);
  const int64_t width = bit_width(tensor.type()) / 8;
  for (int64_t row = 1; row < shape[0]; ++row) {
    const int64_t padding = row * shape[1] / (2 * (shape[0] - 1));
    std::fill_n(static_cast<uint8_t*>(tensor.raw_data()) + ((row + 1) * shape[1] - padding) * width, padding * width,
                0);
  }
}

Shape fill_in_shape(const ValueInfo& info, const std::map<std::string, int64_t>& sizes_by_name) {
  if (!info.shape) reject("its rank is not declared; give it with --shape or --input");
  Shape shape;
  for (const Dimension& dimension : *info.shape) {
    const auto known = sizes_by_name.find(dimension.name);
    shape.push_back(dimension.size >= 0 ? dimension.size : known != sizes_by_name.end() ? known->second : 1);
  }
  return shape;
}

std::map<std::string, int64_t> sizes_by_name(const Session& session, const Inputs& inputs) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, value] : inputs) {
    const ValueInfo* info = find_declared(session, name);
    if (info == nullptr || !info->shape || value.kind() != ValueKind::Tensor) continue;
    const Shape& shape = value.tensor().shape();
    for (size_t axis = 0; axis < std::min(shape.size(), info->shape->size()); ++axis) {
      if (!(*info->shape)[axis].name.empty()) sizes.emplace((*info->shape)[axis].name, shape[axis]);
    }
  }
  return sizes;
}

}  // namespace

Inputs read_inputs(const Session& session, const std::vector<std::string>& arguments) {
  Inputs inputs;
  for (const std::string& argument : arguments) {
    const auto [given_name, path] = split_name(session, argument);
    for (auto& [name, value] : read_arrays(session, given_name, path)) {
      const ValueInfo* info = find_declared(session, name);
      const bool is_sequence = info != nullptr && info->kind == ValueKind::Sequence;
      Value* earlier = find_given(inputs, name);
      if (earlier == nullptr) {
        inputs.emplace_back(name, is_sequence ? Value::sequence({value}) : value);
        continue;
      }
      if (!is_sequence) reject("input '{}' is given twice", name);
      std::vector<Value> items = earlier->items();
      items.push_back(value);
      *earlier = Value::sequence(std::move(items));
    }
  }
  return inputs;
}

void make_up_inputs(const Session& session, const std::vector<std::string>& shapes, Inputs& inputs) {
  const auto add = [&](const ValueInfo& info, const auto& choose_shape) {
    concerning(fmt::format("input '{}'", info.name), [&] {
      if (find_given(inputs, info.name) != nullptr) reject("it is given twice");
      if (info.kind != ValueKind::Tensor) reject("a {} cannot be made up", describe_type(info));
      inputs.emplace_back(info.name, make_up_tensor(info.element_type, choose_shape()));
      make_ragged_if_mask(info.name, inputs.back().second.tensor());
    });
  };
  for (const std::string& argument : shapes) {
    const std::pair<std::string, std::string> parts = split_name(session, argument);
    const ValueInfo* info = find_declared(session, parts.first.empty() ? only_input(session) : parts.first);
    if (info == nullptr) reject("unknown input '{}'; the model's inputs are {}", parts.first, input_names(session));
    add(*info, [&] { return parse_shape(parts.second); });
  }
  const std::map<std::string, int64_t> sizes = sizes_by_name(session, inputs);
  for (const ValueInfo& info : session.inputs()) {
    if (find_given(inputs, info.name) != nullptr) continue;
    if (info.optional) {
      inputs.emplace_back(info.name, Value());
    } else {
      add(info, [&] { return fill_in_shape(info, sizes); });
    }
  }
}

}  // namespace whimbrel::cli
