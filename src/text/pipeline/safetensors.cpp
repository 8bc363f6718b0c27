#include "text/pipeline/safetensors.h"

#include <cstring>

#include "text/json_file.h"
#include "whimbrel/run_node.h"

namespace whimbrel::text {

Tensor as_float32(const Tensor& tensor) {
  if (tensor.type() == ElementType::Float32) return tensor;
  const SingleNode cast{"Cast", {{"to", static_cast<int64_t>(ElementType::Float32)}}};
  return run_node(cast, {tensor}, {.intra_op_threads = 1, .trim_on_release = false}).front().tensor();
}

// The file is the length of a JSON header in 8 bytes, the header, and the data.
std::vector<float> read_safetensor(std::string_view file, const std::string& name, const Shape& shape) {
  uint64_t header_bytes = UINT64_MAX;
  if (file.size() >= 8) std::memcpy(&header_bytes, file.data(), 8);
  if (header_bytes == UINT64_MAX || header_bytes > file.size() - 8)
    invalid("it is not in the safetensors format, or is cut short");
  const Json header = parse_json(file.substr(8, header_bytes));
  const std::string_view data = file.substr(8 + header_bytes);
  const Json& entry = require(header, name);

  const std::string& type_name = text_at(entry, "dtype");
  if (type_name != "F32" && type_name != "F16" && type_name != "BF16")
    invalid("'{}' is {}, which is not supported", name, type_name);
  const ElementType type = type_name == "F32"   ? ElementType::Float32
                           : type_name == "F16" ? ElementType::Float16
                                                : ElementType::BFloat16;
  Shape stored;
  for (const Json& size : list_in(require(entry, "shape"), "shape")) stored.push_back(count_in(size, "shape"));
  if (stored != shape) invalid("'{}' has the shape {}, but {} is needed", name, to_string(stored), to_string(shape));
  const Json::array_t& offsets = list_in(require(entry, "data_offsets"), "data_offsets");
  const size_t begin = offsets.empty() ? SIZE_MAX : count_in(offsets[0], "data_offsets");
  if (begin > data.size() || element_count(shape) > (data.size() - begin) / (bit_width(type) / 8))
    invalid("'{}' is cut short", name);

  Tensor tensor(type, shape);
  data.copy(static_cast<char*>(tensor.raw_data()), tensor.byte_size(), begin);
  const Tensor floats = as_float32(tensor);
  return {floats.values<float>().begin(), floats.values<float>().end()};
}

}  // namespace whimbrel::text
