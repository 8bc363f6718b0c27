#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/tensor.h"

// An ONNX file as a tree of fields that can be edited, whether or not it is a sound model.
namespace whimbrel::fuzz {

enum class Part { Integer, Float, Bytes, Model, Opset, Graph, Function, Node, Attribute, Tensor, Declaration };

// The numbers of the fields that are edited, by their messages.
enum Number : uint32_t {
  kModelVersion = 5,
  kModelGraph = 7,
  kOpsetVersion = 2,
  kGraphInitializer = 5,
  kGraphInput = 11,
  kGraphOutput = 12,
  kNodeInput = 1,
  kNodeOutput = 2,
  kNodeType = 4,
  kNodeAttribute = 5,
  kName = 1,
  kTensorDim = 1,
  kTensorType = 2,
  kTensorString = 6,
  kTensorName = 8,
  kTensorBytes = 9,
  kTensorDoc = 12,
};

struct Field {
  uint32_t number = 0;
  Part part = Part::Bytes;
  // For a Float, its bits.
  int64_t integer = 0;
  std::string bytes = {};
  std::vector<Field> fields = {};

  std::vector<Field*> all(uint32_t wanted);
  // The first of that number, which is added if there is none.
  Field& one(uint32_t wanted, Part new_part = Part::Bytes);
  void erase(uint32_t unwanted);
  Shape dims();
};

// Nothing if the bytes are no protocol buffer.
std::optional<Field> parse_model(std::string_view bytes);
std::string serialize(const Field& message);

}  // namespace whimbrel::fuzz
