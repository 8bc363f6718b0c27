#include "server/protocol/half.h"
#include "server/protocol/json.h"
#include "server/protocol/json_writing.h"

namespace whimbrel::server {
namespace {

void append_data(std::string& out, const Tensor& tensor) {
  if (Half::holds(tensor.type())) {
    const Half half(tensor.type());
    append_array(out, std::span(static_cast<const uint16_t*>(tensor.raw_data()), tensor.size()),
                 [&](uint16_t bits) { append(out, half.decode(bits)); });
  }
  visit_type(tensor.type(), [&]<class T>(const T&) {
    append_array(out, tensor.values<T>(), [&](const T& element) { append(out, element); });
  });
}

size_t binary_size(const Tensor& tensor) {
  if (tensor.type() != ElementType::String) return tensor.byte_size();
  return footprint(tensor) - tensor.byte_size() + tensor.size() * sizeof(uint32_t);
}

}  // namespace

ReplyBody write_infer_reply(const InferReply& reply) {
  ReplyBody body;
  std::string& out = body.bytes;
  out.reserve(256);
  append_json_string(out += R"({"model_name":)", reply.model);
  append_json_string(out += R"(,"model_version":)", reply.version);
  if (!reply.id.empty()) append_json_string(out += R"(,"id":)", reply.id);
  append_array(out += R"(,"outputs":)", reply.outputs, [&](const InferReply::Output& output) {
    append_json_string(out += R"({"name":)", output.name);
    append_json_string(out += R"(,"datatype":)", datatype_of(output.tensor.type()));
    append_array(out += R"(,"shape":)", output.tensor.shape(), [&](int64_t size) { append(out, size); });
    if (output.binary) {
      append(out += R"(,"parameters":{"binary_data_size":)", binary_size(output.tensor));
      out += '}';
    } else {
      append_data(out += R"(,"data":)", output.tensor);
    }
    out += '}';
  });
  out += '}';
  for (const InferReply::Output& output : reply.outputs) {
    if (!output.binary) continue;
    if (!body.json_size) body.json_size = out.size();
    append_bytes(out, output.tensor);
  }
  return body;
}

std::string write_error(std::string_view message) {
  std::string out = R"({"error":)";
  append_json_string(out, message);
  return out + '}';
}

}  // namespace whimbrel::server
