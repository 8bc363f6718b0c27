#include "fuzz/model_tree.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace whimbrel::fuzz {
namespace {

constexpr int kDeepest = 64;

Part part_of(Part parent, uint32_t number) {
  using enum Part;
  constexpr struct {
    Part parent;
    uint32_t number;
    Part child;
  } kSchema[] = {{Model, 7, Graph},    {Model, 8, Opset},         {Model, 25, Function},    {Graph, 1, Node},
                 {Graph, 5, Tensor},   {Graph, 11, Declaration},  {Graph, 12, Declaration}, {Function, 7, Node},
                 {Function, 9, Opset}, {Function, 11, Attribute}, {Node, 5, Attribute},     {Attribute, 5, Tensor},
                 {Attribute, 6, Graph}};
  for (const auto& line : kSchema) {
    if (line.parent == parent && line.number == number) return line.child;
  }
  return Bytes;
}

void read_fields(Field& message, protozero::pbf_reader reader, int depth) {
  while (reader.next()) {
    Field field{reader.tag()};
    if (reader.wire_type() == protozero::pbf_wire_type::varint) {
      field = {field.number, Part::Integer, reader.get_int64()};
    } else if (reader.wire_type() == protozero::pbf_wire_type::fixed32) {
      field = {field.number, Part::Float, reader.get_fixed32()};
    } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      field.part = depth < kDeepest ? part_of(message.part, field.number) : Part::Bytes;
      if (field.part == Part::Bytes) field.bytes = reader.get_string();
      if (field.part != Part::Bytes) read_fields(field, reader.get_message(), depth + 1);
    } else {
      reader.skip();
      continue;
    }
    message.fields.push_back(std::move(field));
  }
}

}  // namespace

std::vector<Field*> Field::all(uint32_t wanted) {
  std::vector<Field*> found;
  for (Field& field : fields) {
    if (field.number == wanted) found.push_back(&field);
  }
  return found;
}

Field& Field::one(uint32_t wanted, Part new_part) {
  for (Field& field : fields) {
    if (field.number == wanted) return field;
  }
  return fields.emplace_back(Field{wanted, new_part});
}

void Field::erase(uint32_t unwanted) {
  std::erase_if(fields, [&](const Field& field) { return field.number == unwanted; });
}

Shape Field::dims() {
  Shape shape;
  for (const Field* dim : all(kTensorDim)) shape.push_back(dim->integer);
  return shape;
}

std::optional<Field> parse_model(std::string_view bytes) {
  Field model{.part = Part::Model};
  try {
    read_fields(model, {bytes.data(), bytes.size()}, 0);
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
  return model;
}

std::string serialize(const Field& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : message.fields) {
    if (field.part == Part::Integer) {
      writer.add_int64(field.number, field.integer);
    } else if (field.part == Part::Float) {
      writer.add_fixed32(field.number, static_cast<uint32_t>(field.integer));
    } else {
      writer.add_string(field.number, field.part == Part::Bytes ? field.bytes : serialize(field));
    }
  }
  return bytes;
}

}  // namespace whimbrel::fuzz
