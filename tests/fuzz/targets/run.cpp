// Loads a model and runs it. So that one mutation serves weights and feeds alike, the feeds are among the initializers:
// those whose doc_string is "fed ", and then a "?" for each free axis, or a "*" for a free rank. The bits of the
// model's version choose the options.
#include "base/extent.h"
#include "cpu/simd/variant.h"
#include "fuzz/model_mutation.h"
#include "fuzz/model_tree.h"
#include "onnx_writer.h"
#include "whimbrel/error.h"
#include "whimbrel/session.h"

namespace whimbrel::fuzz {
namespace {

constexpr std::string_view kFed = "fed ";
constexpr Limits kLimits{.max_nodes = 1000,
                         .max_nesting = 8,
                         .max_rank = 12,
                         .max_tensor_elements = 1 << 17,
                         .max_live_bytes = 32 << 20,
                         .max_loop_iterations = 50,
                         .max_steps = 2000};

Tensor to_tensor(Field& proto) {
  const auto type = static_cast<ElementType>(proto.one(kTensorType, Part::Integer).integer);
  const std::string bytes = proto.one(kTensorBytes).bytes;
  check_extent(proto.dims(), kLimits);
  Tensor tensor(type, proto.dims());
  if (type == ElementType::String) {
    const std::vector<Field*> strings = proto.all(kTensorString);
    for (size_t i = 0; i < std::min<size_t>(strings.size(), tensor.size()); ++i)
      tensor.data<std::string>()[i] = strings[i]->bytes;
  } else if (type == ElementType::Bool) {
    for (size_t i = 0; i < std::min(bytes.size(), tensor.byte_size()); ++i) tensor.data<bool>()[i] = bytes[i] != 0;
  } else {
    bytes.copy(static_cast<char*>(tensor.raw_data()), tensor.byte_size());
  }
  return tensor;
}

std::string declare(const std::string& name, const Tensor& tensor, std::string_view axes) {
  using onnx::field;
  std::string sizes;
  for (int axis = 0; axis < tensor.rank(); ++axis)
    sizes += field(1, axis < axes.size() && axes[axis] == '?' ? "" : field(1, tensor.shape()[axis]));
  const std::string type = field(1, static_cast<int64_t>(tensor.type())) + (axes == "*" ? "" : field(2, sizes));
  return field(1, name) + field(2, field(1, type));
}

// Turns the initializers that are fed into inputs.
Inputs take_feeds(Field& graph) {
  Inputs feeds;
  for (Field* proto : graph.all(kGraphInitializer)) {
    const std::string role = proto->one(kTensorDoc).bytes;
    if (!role.starts_with(kFed)) continue;
    const std::string name = proto->one(kTensorName).bytes;
    const Tensor tensor = to_tensor(*proto);
    feeds.emplace_back(name, tensor);
    *proto = {kGraphInput, Part::Bytes, 0, declare(name, tensor, role.substr(kFed.size()))};
  }
  return feeds;
}

void feed_maps(const Session& session, Inputs& feeds) {
  for (const ValueInfo& input : session.inputs()) {
    if (input.kind != ValueKind::Map) continue;
    feeds.emplace_back(input.name, Value::map(Tensor(input.key_type, {2}), Tensor(input.element_type, {2})));
  }
}

// Under a sanitizer, this shows a result that is smaller than its shape, or has been freed.
void read_all(const Value& value) {
  if (value.kind() == ValueKind::Tensor) value.tensor().clone();
  if (value.kind() == ValueKind::Map) read_all(Value::sequence({value.map_keys(), value.map_values()}));
  if (value.kind() != ValueKind::Sequence) return;
  for (const Value& item : value.items()) read_all(item);
}

}  // namespace

void consume(std::string_view input) {
  std::optional<Field> model = parse_model(input);
  if (!model) throw Error(ErrorCode::InvalidModel, "not a protocol buffer");
  const auto bit = [bits = model->one(kModelVersion, Part::Integer).integer](int index) {
    return (bits >> index & 1) != 0;
  };
  const cpu::ScopedVariant kernels(bit(6) ? cpu::Variant::Portable : cpu::active_variant());
  Inputs feeds = take_feeds(model->one(kModelGraph, Part::Graph));
  const Session session =
      Session::from_bytes(onnx::bytes(serialize(*model)),
                          {.intra_op_threads = bit(0) ? 3 : 1,
                           .optimization = bit(1) && bit(2) ? OptimizationLevel::None : OptimizationLevel::All,
                           .low_memory = bit(3),
                           .per_row_quantization = bit(4),
                           .skip_padding = bit(5),
                           .limits = kLimits,
                           .trim_on_release = false,
                           .compute_sha256 = false});
  feed_maps(session, feeds);
  const RunOptions options{.seed = 1, .deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500)};
  for (const Value& result : session.run(feeds, {}, options)) read_all(result);
}

std::string mutate(std::string input, Random& random) { return mutate_model(std::move(input), random); }

}  // namespace whimbrel::fuzz
