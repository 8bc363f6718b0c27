// Sessions and tensors.
#include "whimbrel/session.h"

#include <algorithm>

#include "c_api/boundary.h"

using namespace whimbrel;
using namespace whimbrel::c_api;

struct whimbrel_session {
  Session session;
};

struct whimbrel_tensor {
  explicit whimbrel_tensor(Tensor whole) : tensor(std::move(whole)) {
    if (tensor.type() != ElementType::String) return;
    for (std::string& text : tensor.values<std::string>()) strings.push_back({text.data(), text.size()});
  }

  Tensor tensor;
  std::vector<whimbrel_buffer> strings;
};

namespace {

[[noreturn]] void reject(const std::string& message) { throw Error(ErrorCode::InvalidArgument, message); }

Shape read_shape(const int64_t* shape, size_t rank) {
  return rank == 0 ? Shape() : Shape(required(shape, "shape"), shape + rank);
}

void expect_bytes(size_t given, size_t needed, const Shape& shape) {
  if (given != needed)
    reject("shape " + to_string(shape) + " takes " + std::to_string(needed) + " bytes, but " + std::to_string(given) +
           " were given");
}

Tensor view_of(ElementType type, const Shape& shape, const void* data, size_t bytes) {
  if (type == ElementType::String) reject("a tensor of strings cannot be a view");
  Tensor view = Tensor::view(type, shape, data);
  expect_bytes(bytes, view.byte_size(), shape);
  return view;
}

Tensor copy_of(ElementType type, const Shape& shape, const void* data, size_t bytes) {
  if (data == nullptr) return {type, shape};
  if (type != ElementType::String) return view_of(type, shape, data, bytes).clone();
  Tensor texts(type, shape);
  expect_bytes(bytes, texts.size() * sizeof(whimbrel_buffer), shape);
  const auto* next = static_cast<const whimbrel_buffer*>(data);
  for (std::string& text : texts.values<std::string>()) {
    if (next->size > 0) text.assign(static_cast<const char*>(required(next->data, "a string's data")), next->size);
    ++next;
  }
  return texts;
}

const char* name_at(const std::vector<ValueInfo>& values, size_t index) {
  return index < values.size() ? values[index].name.c_str() : nullptr;
}

}  // namespace

SessionOptions c_api::read_session_options(const whimbrel_session_options* given) {
  const whimbrel_session_options options = read_struct(given);
  SessionOptions settings{.device_id = options.device_id,
                          .intra_op_threads = options.intra_op_threads,
                          .inter_op_threads = options.inter_op_threads,
                          .low_memory = options.low_memory != 0,
                          .limits = options.strict_limits != 0 ? Limits::strict() : Limits(),
                          .compute_sha256 = options.skip_sha256 == 0};
  if (options.precision != nullptr) settings.precision = parse_precision(options.precision);
  if (options.provider != nullptr) settings.provider = options.provider;
  if (options.expected_sha256 != nullptr) settings.expected_sha256 = options.expected_sha256;
  if (options.expected_sha256 != nullptr && settings.expected_sha256.empty())
    reject("expected_sha256 is empty, but must be 64 hex digits or null");
  for (const char* const* pin = options.expected_external_sha256; pin != nullptr && *pin != nullptr; ++pin) {
    const std::string text = *pin;
    const size_t sign = text.rfind('=');
    if (sign == std::string::npos) reject("expected_external_sha256 holds '" + text + "', but takes LOCATION=HEX");
    settings.expected_external_sha256[text.substr(0, sign)] = text.substr(sign + 1);
  }
  for (const char* const* name = options.float_nodes; name != nullptr && *name != nullptr; ++name)
    settings.float_nodes.emplace_back(*name);
  if (options.stop != nullptr) settings.stop_token = options.stop->token;
  return settings;
}

whimbrel_tensor* c_api::new_tensor(Tensor tensor) { return new whimbrel_tensor(std::move(tensor)); }

whimbrel_status whimbrel_tensor_create(int32_t type, const int64_t* shape, size_t rank, const void* data, size_t bytes,
                                       whimbrel_tensor** tensor) {
  return guarded([&] {
    whimbrel_tensor*& made = result(tensor, "tensor");
    made = new whimbrel_tensor(copy_of(static_cast<ElementType>(type), read_shape(shape, rank), data, bytes));
  });
}

whimbrel_status whimbrel_tensor_view(int32_t type, const int64_t* shape, size_t rank, const void* data, size_t bytes,
                                     whimbrel_tensor** tensor) {
  return guarded([&] {
    whimbrel_tensor*& made = result(tensor, "tensor");
    made = new whimbrel_tensor(view_of(static_cast<ElementType>(type), read_shape(shape, rank), data, bytes));
  });
}

int32_t whimbrel_tensor_type(const whimbrel_tensor* tensor) {
  return tensor != nullptr ? static_cast<int32_t>(tensor->tensor.type()) : 0;
}
size_t whimbrel_tensor_rank(const whimbrel_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape().size() : 0;
}
const int64_t* whimbrel_tensor_shape(const whimbrel_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.shape().data() : nullptr;
}

whimbrel_buffer whimbrel_tensor_data(whimbrel_tensor* tensor) {
  if (tensor == nullptr) return {};
  if (tensor->tensor.type() == ElementType::String)
    return {tensor->strings.data(), tensor->strings.size() * sizeof(whimbrel_buffer)};
  return {tensor->tensor.raw_data(), tensor->tensor.byte_size()};
}

void whimbrel_tensor_free(whimbrel_tensor* tensor) { delete tensor; }

whimbrel_status whimbrel_session_open(const char* path, const whimbrel_session_options* options,
                                      whimbrel_session** session) {
  return guarded([&] {
    whimbrel_session*& made = result(session, "session");
    const std::string_view utf8 = required(path, "path");
    made = new whimbrel_session{Session(std::u8string(utf8.begin(), utf8.end()), read_session_options(options))};
  });
}

whimbrel_status whimbrel_session_open_bytes(const void* data, size_t bytes, const whimbrel_session_options* options,
                                            whimbrel_session** session) {
  return guarded([&] {
    whimbrel_session*& made = result(session, "session");
    made = new whimbrel_session{Session::from_bytes({static_cast<const std::byte*>(required(data, "data")), bytes},
                                                    read_session_options(options))};
  });
}

whimbrel_status whimbrel_session_share(const whimbrel_session* original, const whimbrel_session_options* options,
                                       whimbrel_session** session) {
  return guarded([&] {
    whimbrel_session*& made = result(session, "session");
    made = new whimbrel_session{required(original, "original")->session.share(read_session_options(options))};
  });
}

const char* whimbrel_session_input_name(const whimbrel_session* session, size_t index) {
  return session != nullptr ? name_at(session->session.inputs(), index) : nullptr;
}
const char* whimbrel_session_output_name(const whimbrel_session* session, size_t index) {
  return session != nullptr ? name_at(session->session.outputs(), index) : nullptr;
}

whimbrel_status whimbrel_session_run(const whimbrel_session* session, const char* const* input_names,
                                     whimbrel_tensor* const* inputs, size_t input_count,
                                     const char* const* output_names, whimbrel_tensor** outputs, size_t output_count,
                                     const whimbrel_run_options* options) {
  return guarded([&] {
    std::fill_n(required(outputs, "outputs"), output_count, nullptr);
    const Session& model = required(session, "session")->session;
    Inputs feeds;
    for (size_t i = 0; i < input_count; ++i) {
      feeds.emplace_back(required(required(input_names, "input_names")[i], "an input's name"),
                         required(required(inputs, "inputs")[i], "an input")->tensor);
    }
    if (output_count == 0 || (output_names == nullptr && output_count > model.outputs().size())) {
      reject("output_count is " + std::to_string(output_count) + ", but the model has " +
             std::to_string(model.outputs().size()) + " outputs");
    }
    std::vector<std::string> names;
    for (size_t i = 0; i < output_count; ++i)
      names.emplace_back(output_names != nullptr ? required(output_names[i], "an output's name")
                                                 : name_at(model.outputs(), i));

    const RequestOptions cancellation = read_cancellation(read_struct(options));
    std::vector<std::unique_ptr<whimbrel_tensor>> results;
    for (const Value& value :
         model.run(feeds, names, {.stop_token = cancellation.stop_token, .deadline = cancellation.deadline})) {
      results.push_back(std::make_unique<whimbrel_tensor>(value.tensor()));
    }
    for (size_t i = 0; i < output_count; ++i) outputs[i] = results[i].release();
  });
}

whimbrel_status whimbrel_session_diagnostics(const whimbrel_session* session, whimbrel_buffer* json) {
  return guarded([&] {
    whimbrel_buffer& text = result(json, "json");
    text = copy_to_buffer(required(session, "session")->session.diagnostics());
  });
}

void whimbrel_session_close(whimbrel_session* session) {
  if (session != nullptr) session->session.close();
}

void whimbrel_session_free(whimbrel_session* session) { delete session; }
