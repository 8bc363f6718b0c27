#include "server/grpc/methods.h"

#include <google/protobuf/util/json_util.h>

#include <utility>

#include "inference.pb.h"
#include "server/protocol/compression.h"
#include "server/protocol/half.h"
#include "server/runtime/text.h"
#include "server/service/documents.h"

namespace whimbrel::server {
namespace {

constexpr std::string_view kService = "/inference.GRPCInferenceService/";

template <class Message>
Message parsed(const std::string& bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) reject("the message is not a valid protocol buffer of the method's type");
  return message;
}

template <class Message>
std::string from_json(const std::string& json) {
  Message message;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status = google::protobuf::util::JsonStringToMessage(json, &message, options);
  if (!status.ok()) refuse(Status::Internal, "{}", status.ToString());
  return message.SerializeAsString();
}

std::string verdict(bool yes) {
  inference::Verdict reply;
  reply.set_yes(yes);
  return reply.SerializeAsString();
}

std::string server_live(Service&, const std::string&) { return verdict(true); }
std::string server_ready(Service& service, const std::string&) { return verdict(service.ready()); }
std::string describe_server(Service&, const std::string&) {
  return from_json<inference::ServerMetadataResponse>(server_metadata());
}

std::string model_ready(Service& service, const std::string& bytes) {
  const auto model = parsed<inference::ModelName>(bytes);
  try {
    return verdict(service.ready(model.name(), model.version()));
  } catch (const RequestError&) {
    return verdict(false);
  }
}

std::string describe_model(Service& service, const std::string& bytes) {
  const auto model = parsed<inference::ModelName>(bytes);
  return from_json<inference::ModelMetadataResponse>(model_metadata(service.repository, model.name(), model.version()));
}

std::string configuration(Service& service, const std::string& bytes) {
  const auto model = parsed<inference::ModelName>(bytes);
  const std::string config = model_configuration(*service.repository.find(model.name(), model.version()));
  return from_json<inference::ModelConfigResponse>(R"({"config":)" + config + "}");
}

std::string statistics(Service& service, const std::string& bytes) {
  const auto model = parsed<inference::ModelName>(bytes);
  return from_json<inference::ModelStatisticsResponse>(
      model_statistics(service.repository.served(model.name(), model.version())));
}

template <class Message>
Message repository_request(const std::string& bytes) {
  auto request = parsed<Message>(bytes);
  if (!request.repository_name().empty()) reject("the server has one repository, so repository_name must be empty");
  return request;
}

std::string list_models(Service& service, const std::string& bytes) {
  const bool ready_only = repository_request<inference::RepositoryIndexRequest>(bytes).ready();
  return from_json<inference::RepositoryIndexResponse>(R"({"models":)" +
                                                       repository_index(service.repository, ready_only) + "}");
}

std::string load(Service& service, const std::string& bytes) {
  const auto request = repository_request<inference::RepositoryModelRequest>(bytes);
  for (const auto& parameter : request.parameters()) check_load_parameter(parameter.first);
  service.repository.load(request.model_name());
  return "";
}

std::string unload(Service& service, const std::string& bytes) {
  service.repository.unload(repository_request<inference::RepositoryModelRequest>(bytes).model_name());
  return "";
}

// gRPC's own health check, which Kubernetes' probes call. The reply's first field is 1 for serving, and 2 for not.
std::string health(Service& service, const std::string& /*bytes*/) { return service.ready() ? "\x08\x01" : "\x08\x02"; }

constexpr GrpcMethod kHealthCheck{.name = "/grpc.health.v1.Health/Check", .answer = health, .checks_health = true};

constexpr GrpcMethod kMethods[] = {
    {"ModelInfer"},
    {.name = "ModelStreamInfer", .streams = true},
    {.name = "ServerLive", .answer = server_live, .checks_health = true},
    {.name = "ServerReady", .answer = server_ready, .checks_health = true},
    {"ServerMetadata", describe_server},
    {"ModelReady", model_ready},
    {"ModelMetadata", describe_model},
    {"ModelConfig", configuration},
    {"ModelStatistics", statistics},
    {"RepositoryIndex", list_models},
    {"RepositoryModelLoad", load},
    {"RepositoryModelUnload", unload},
};

constexpr std::pair<std::string_view, std::string_view> kMissingExtensions[] = {
    {"SystemSharedMemory", "system_shared_memory"},
    {"CudaSharedMemory", "cuda_shared_memory"},
    {"TraceSetting", "trace"},
    {"LogSettings", "logging"}};

Parameter parameter_in(const inference::Parameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param())
    return static_cast<int64_t>(std::min<uint64_t>(parameter.uint64_param(), INT64_MAX));
  if (parameter.has_string_param()) return std::string_view(parameter.string_param());
  return {};
}

template <class T>
const auto& contents_for(const inference::Contents& contents) {
  if constexpr (std::is_same_v<T, bool>)
    return contents.bool_contents();
  else if constexpr (std::is_same_v<T, float>)
    return contents.fp32_contents();
  else if constexpr (std::is_same_v<T, double>)
    return contents.fp64_contents();
  else if constexpr (std::is_same_v<T, std::string>)
    return contents.bytes_contents();
  else if constexpr (std::is_same_v<T, int64_t>)
    return contents.int64_contents();
  else if constexpr (std::is_same_v<T, uint64_t>)
    return contents.uint64_contents();
  else if constexpr (std::is_signed_v<T>)
    return contents.int_contents();
  else
    return contents.uint_contents();
}

Tensor tensor_in(const inference::Contents& contents, const InputHeader& input) {
  if (Half::holds(input.type))
    reject("input '{}' is {}, which needs raw_input_contents", input.name, datatype_of(input.type));
  Tensor tensor;
  visit_type(input.type, [&]<class T>(const T&) {
    tensor = input.allocate(contents_for<T>(contents).size());
    T* next = tensor.data<T>();
    for (const auto& element : contents_for<T>(contents)) {
      if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        if (!std::in_range<T>(element))
          reject("input '{}' holds {}, which is no {}", input.name, element, datatype_of(input.type));
      }
      *next++ = static_cast<T>(element);
    }
  });
  return tensor;
}

InferRequest request_in(const inference::ModelInferRequest& message) {
  InferRequest request{message.id()};
  for (const auto& [key, value] : message.parameters()) apply_request_parameter(key, parameter_in(value), request);
  const auto& raw = message.raw_input_contents();
  for (const inference::Tensor& given : message.inputs()) {
    for (const auto& parameter : given.parameters()) check_input_parameter(parameter.first);
    if (!raw.empty() && given.contents().ByteSizeLong() > 0)
      reject("input '{}' has contents beside raw_input_contents", given.name());
  }
  if (!raw.empty() && raw.size() != message.inputs_size())
    reject("the request has {} inputs, but {} raw_input_contents", message.inputs_size(), raw.size());
  for (int i = 0; i < message.inputs_size(); ++i) {
    const inference::Tensor& given = message.inputs(i);
    const InputHeader input(given.name(), given.datatype(), Shape(given.shape().begin(), given.shape().end()));
    request.inputs.emplace_back(given.name(),
                                raw.empty() ? tensor_in(given.contents(), input) : input.from_bytes(raw[i]));
  }
  for (const auto& given : message.outputs()) {
    RequestedOutput& output = request.outputs.emplace_back(RequestedOutput{given.name()});
    for (const auto& [key, value] : given.parameters()) apply_output_parameter(key, parameter_in(value), output);
  }
  return request;
}

class GrpcExchange final : public TensorExchange, public std::enable_shared_from_this<GrpcExchange> {
 public:
  GrpcExchange(Service& service, const GrpcMethod& method, std::string bytes, std::function<void(GrpcReply)> respond)
      : service_(service), method_(method), bytes_(std::move(bytes)), respond_(std::move(respond)) {}

  void route() {
    was_open_ = !service_.gate.closed();
    if (method_.checks_health) bytes_.clear();
    const bool controls = method_.answer == load || method_.answer == unload;
    if (!controls && bytes_.size() < Workers::kLeastOffloadedBytes && !is_compressed()) return answer();
    pass.hold(bytes_.size());
    if (controls) service_.gate.check_open();
    Workers& workers = controls ? service_.control : service_.workers;
    workers.post([self = shared_from_this()] { self->catching_errors([&] { self->answer(); }); });
  }

  InferRequest decode() override { return request_in(std::exchange(request_, {})); }

  void encode(const InferReply& reply) override {
    inference::ModelStreamInferResponse in_stream;
    inference::ModelInferResponse& message = *in_stream.mutable_infer_response();
    message.set_model_name(std::string(reply.model));
    message.set_model_version(std::string(reply.version));
    message.set_id(id_);
    if (method_.streams) (*message.mutable_parameters())["triton_final_response"].set_bool_param(true);
    for (const InferReply::Output& output : reply.outputs) {
      inference::Tensor& tensor = *message.add_outputs();
      tensor.set_name(valid_utf8(output.name));
      tensor.set_datatype(std::string(datatype_of(output.tensor.type())));
      tensor.mutable_shape()->Add(output.tensor.shape().begin(), output.tensor.shape().end());
      append_bytes(*message.add_raw_output_contents(), output.tensor);
    }
    if (in_stream.ByteSizeLong() > INT32_MAX) reject("the reply is over gRPC's limit of 2 GiB");
    bytes_ = method_.streams ? in_stream.SerializeAsString() : message.SerializeAsString();
  }

  void finish(const RequestError* refusal) override {
    ++service_.grpc_replies[static_cast<size_t>(refusal != nullptr ? refusal->status() : Status::Ok)];
    GrpcReply reply{refusal == nullptr ? std::move(bytes_) : ""};
    if (refusal != nullptr && method_.streams) {
      inference::ModelStreamInferResponse message;
      message.set_error_message(refusal->what());
      message.mutable_infer_response()->set_id(id_);
      reply.bytes = message.SerializeAsString();
    } else if (refusal != nullptr) {
      reply.refusal = *refusal;
    }
    pass.hold_regardless(reply.bytes.size());
    reply.pass = std::move(pass);
    std::exchange(respond_, nullptr)(std::move(reply));
  }

 private:
  // No request starts with the first byte of gzip (an invalid tag) or of zlib (field 15).
  bool is_compressed() const { return bytes_.starts_with('\x1f') || bytes_.starts_with('\x78'); }

  void answer() {
    if (is_compressed())
      bytes_ = decompress(bytes_, service_.options.max_body_bytes, [&](size_t size) { pass.hold(size); });
    if (method_.answer != nullptr) {
      bytes_ = method_.answer(service_, bytes_);
      return finish(nullptr);
    }
    // The message, its parsed form and its tensors.
    pass.hold_at_most(3 * bytes_.size());
    request_ = parsed<inference::ModelInferRequest>(std::exchange(bytes_, {}));
    id_ = request_.id();
    // Only now can a refusal in a stream name the request.
    if (!was_open_) service_.gate.check_open();
    service_.repository.find(request_.model_name(), request_.model_version())->infer(shared_from_this());
  }

  Service& service_;
  const GrpcMethod& method_;
  // The request's, and later the reply's.
  std::string bytes_;
  inference::ModelInferRequest request_;
  std::string id_;
  bool was_open_ = false;
  std::function<void(GrpcReply)> respond_;
};

}  // namespace

const GrpcMethod& grpc_method(std::string_view path) {
  if (path == kHealthCheck.name) return kHealthCheck;
  const std::string_view name = path.starts_with(kService) ? path.substr(kService.size()) : "";
  for (const GrpcMethod& method : kMethods) {
    if (method.name == name) return method;
  }
  for (const auto& [prefix, extension] : kMissingExtensions) {
    if (name.starts_with(prefix)) refuse(Status::WrongMethod, "this server lacks the extension '{}'", extension);
  }
  refuse(Status::WrongMethod, "this server has no method {}", path);
}

void answer_grpc(Service& service, const GrpcMethod& method, std::string message, std::stop_token stop,
                 std::function<void(GrpcReply)> respond) {
  const auto exchange = std::make_shared<GrpcExchange>(service, method, std::move(message), std::move(respond));
  exchange->pass = Gate::Pass(service.gate);
  exchange->stop_token = std::move(stop);
  exchange->catching_errors([&] { exchange->route(); });
}

}  // namespace whimbrel::server
