#include "providers/cuda/plugin/runtime.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "providers/cuda/plugin/find_library.h"
#include "support/onnxruntime_types.h"

namespace whimbrel::cuda {
namespace {

// The oldest interface that has all that the bridge calls. Later libraries serve it too, whatever the headers.
constexpr uint32_t kApiVersion = 18;
static_assert(ORT_API_VERSION >= kApiVersion, "the headers must be those of ONNX Runtime 1.18 or later");

[[noreturn]] void unavailable(const std::string& why) {
  throw Error(ErrorCode::RuntimeUnavailable,
              why +
                  "; install a CUDA build of ONNX Runtime 1.18 or later (such as onnxruntime-gpu), and give its "
                  "libonnxruntime.so as the provider option 'library' or in WHIMBREL_ONNXRUNTIME_LIBRARY");
}

// The runtime has no code for it, so its allocators' and CUDA's own words must do.
bool is_out_of_memory(std::string_view message) {
  constexpr std::string_view kSigns[] = {"out of memory", "Failed to allocate", "bad_alloc", "ALLOC_FAILED",
                                         "is smaller than requested bytes"};
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return message.find(sign) != message.npos; });
}

// It gives ORT_FAIL for these, and also for inputs whose shapes do not suit a node.
bool is_device_failure(OrtErrorCode code, std::string_view message) {
  constexpr std::string_view kSigns[] = {"CUDA failure",  "CUDA error",       "CUBLAS failure",
                                         "CUDNN failure", "CUDNN_FE failure", "CURAND failure",
                                         "CUFFT failure", "cudaError",        "_STATUS_"};
  return code == ORT_EP_FAIL ||
         std::ranges::any_of(kSigns, [&](std::string_view sign) { return message.find(sign) != message.npos; });
}

ErrorCode classify(OrtErrorCode code, std::string_view message, Runtime::Phase phase) {
  using enum Runtime::Phase;
  if (is_out_of_memory(message)) return ErrorCode::OutOfMemory;
  if (phase == Starting) return ErrorCode::ProviderUnavailable;
  if (code == ORT_NOT_IMPLEMENTED) return ErrorCode::UnsupportedOperator;
  if (code != ORT_INVALID_ARGUMENT && is_device_failure(code, message)) return ErrorCode::DeviceError;
  if (phase == Running) return ErrorCode::InvalidArgument;
  if (message.find("fallback to CPU EP") != message.npos) return ErrorCode::UnsupportedOperator;
  return ErrorCode::InvalidModel;
}

}  // namespace

Runtime::Runtime(const std::string& library) {
  std::string error;
  void* handle = open_real_library(library, error);
  void* entry = handle != nullptr ? dlsym(handle, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) unavailable("ONNX Runtime cannot be opened (" + (handle != nullptr ? dlerror() : error) + ")");
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  version = base->GetVersionString();
  api = base->GetApi(kApiVersion);
  if (api == nullptr) unavailable(library + " is ONNX Runtime " + version);
  // Failures come back as errors, so they need no log.
  check(api->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "whimbrel", &environment), Phase::Starting);
  check(api->GetAllocatorWithDefaultOptions(&allocator), Phase::Starting);
}

const Runtime& Runtime::open(const std::string& library) {
  static std::mutex mutex;
  // Never destroyed, as sessions may outlive the statics.
  static auto& opened = *new std::map<std::string, Runtime>;
  const std::lock_guard lock(mutex);
  const auto known = opened.find(library);
  return (known != opened.end() ? known : opened.emplace(library, Runtime(library)).first)->second;
}

void Runtime::check(OrtStatus* status, Phase phase) const {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api->ReleaseStatus);
  const std::string message = api->GetErrorMessage(status);
  throw Error(classify(api->GetErrorCode(status), message, phase), "ONNX Runtime: " + message);
}

bool Runtime::has_provider(std::string_view name) const {
  char** names = nullptr;
  int count = 0;
  check(api->GetAvailableProviders(&names, &count), Phase::Starting);
  const bool found = std::find(names, names + count, name) != names + count;
  check(api->ReleaseAvailableProviders(names, count), Phase::Starting);
  return found;
}

Owned<OrtValue> Runtime::wrap(const Value& value) const {
  if (value.kind() == ValueKind::Tensor) return wrap_tensor(value.tensor());
  std::vector<Owned<OrtValue>> parts;
  if (value.kind() == ValueKind::Map) {
    parts.push_back(wrap_tensor(value.map_keys()));
    parts.push_back(wrap_tensor(value.map_values()));
  } else {
    for (const Value& item : value.items()) parts.push_back(wrap(item));
  }
  if (parts.empty()) throw Error(ErrorCode::InvalidArgument, "ONNX Runtime's C interface takes no empty sequence");
  std::vector<const OrtValue*> pointers;
  for (const Owned<OrtValue>& part : parts) pointers.push_back(part.get());
  return make(Phase::Running, api->ReleaseValue, api->CreateValue, pointers.data(), pointers.size(),
              value.kind() == ValueKind::Map ? ONNX_TYPE_MAP : ONNX_TYPE_SEQUENCE);
}

Owned<OrtValue> Runtime::wrap_tensor(const Tensor& tensor) const {
  const Shape& shape = tensor.shape();
  const auto type = static_cast<ONNXTensorElementDataType>(to_onnxruntime_type(tensor.type()));
  if (tensor.type() != ElementType::String) {
    return make(Phase::Running, api->ReleaseValue, api->CreateTensorWithDataAsOrtValue, allocator->Info(allocator),
                const_cast<void*>(tensor.raw_data()), tensor.byte_size(), shape.data(), shape.size(), type);
  }
  Owned<OrtValue> value =
      make(Phase::Running, api->ReleaseValue, api->CreateTensorAsOrtValue, allocator, shape.data(), shape.size(), type);
  size_t index = 0;
  for (const std::string& text : tensor.values<std::string>()) {
    char* bytes = nullptr;
    check(api->GetResizedStringTensorElementBuffer(value.get(), index++, text.size(), &bytes));
    text.copy(bytes, text.size());
  }
  return value;
}

Value Runtime::copy(OrtValue* value) const {
  int is_present = 0;
  if (value != nullptr) check(api->HasValue(value, &is_present));
  if (is_present == 0) return {};
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  check(api->GetValueType(value, &kind));
  if (kind == ONNX_TYPE_TENSOR) return copy_tensor(value);
  size_t count = 0;
  check(api->GetValueCount(value, &count));
  std::vector<Value> parts;
  for (int i = 0; i < count; ++i)
    parts.push_back(copy(make(Phase::Running, api->ReleaseValue, api->GetValue, value, i, allocator).get()));
  return kind == ONNX_TYPE_MAP ? Value::map(parts[0].tensor(), parts[1].tensor()) : Value::sequence(std::move(parts));
}

Tensor Runtime::copy_tensor(OrtValue* value) const {
  const auto info = make(Phase::Running, api->ReleaseTensorTypeAndShapeInfo, api->GetTensorTypeAndShape, value);
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  size_t rank = 0;
  check(api->GetTensorElementType(info.get(), &type));
  check(api->GetDimensionsCount(info.get(), &rank));
  Shape shape(rank, 0);
  check(api->GetDimensions(info.get(), shape.data(), rank));
  if (type != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    void* data = nullptr;
    check(api->GetTensorMutableData(value, &data));
    return Tensor::view(from_onnxruntime_type(type), shape, data).clone();
  }
  Tensor texts(ElementType::String, shape);
  size_t index = 0;
  for (std::string& text : texts.values<std::string>()) {
    size_t length = 0;
    check(api->GetStringTensorElementLength(value, index, &length));
    text.resize(length);
    check(api->GetStringTensorElement(value, length, index++, text.data()));
  }
  return texts;
}

}  // namespace whimbrel::cuda
