#pragma once

#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <vector>

#include "whimbrel/tensor.h"

// Writes small ONNX models for the C++ tests. Each function returns one field, and a message is fields joined with +.
namespace whimbrel::onnx {

inline std::string field(int number, const std::string& bytes) {
  std::string out;
  protozero::pbf_writer(out).add_string(number, bytes);
  return out;
}

inline std::string field(int number, int64_t value) {
  std::string out;
  protozero::pbf_writer(out).add_int64(number, value);
  return out;
}

inline std::string attribute(const std::string& name, int64_t value) {
  return field(5, field(1, name) + field(3, value));
}
inline std::string graph_attribute(const std::string& name, const std::string& graph) {
  return field(5, field(1, name) + field(6, graph));
}
inline std::string domain(const std::string& name) { return field(7, name); }

inline std::string node(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                        const std::string& more = {}) {
  std::string fields = field(4, type) + field(3, output + "_node") + field(2, output) + more;
  for (const std::string& name : inputs) fields += field(1, name);
  return field(1, fields);
}

inline std::string initializer(const std::string& name, const Tensor& tensor) {
  std::string fields = field(8, name) + field(2, static_cast<int64_t>(tensor.type()));
  for (const int64_t size : tensor.shape()) fields += field(1, size);
  return field(5, fields + field(9, std::string(static_cast<const char*>(tensor.raw_data()), tensor.byte_size())));
}

// A size of -1 is free.
inline std::string input(const std::string& name, ElementType type, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += field(1, size < 0 ? field(2, "n") : field(1, size));
  return field(11, field(1, name) + field(2, field(1, field(1, static_cast<int64_t>(type)) + field(2, sizes))));
}

inline std::string output(const std::string& name) { return field(12, field(1, name)); }

inline std::string model(const std::string& graph) { return field(1, 10) + field(7, graph) + field(8, field(2, 21)); }

inline std::span<const std::byte> bytes(const std::string& model) { return std::as_bytes(std::span(model)); }

}  // namespace whimbrel::onnx
