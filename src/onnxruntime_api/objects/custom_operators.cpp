#include "onnxruntime_api/objects/custom_operators.h"

#include <algorithm>
#include <climits>
#include <map>

#include "whimbrel/error.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace whimbrel::ort {
namespace {

// An OrtCustomOp ends with the last function that its version has.
constexpr uint32_t kCharacteristicsSince = 8;
constexpr uint32_t kStatusesSince = 16;
constexpr uint32_t kOpsetRangeSince = 17;

struct Parameter {
  // Undefined for any type.
  ElementType type;
  OrtCustomOpInputOutputCharacteristic presence;
};

// One OrtCustomOp. Several may have one name, and differ in their types or their opsets.
struct Overload {
  explicit Overload(const OrtCustomOp& definition) : op(&definition) {
    const auto list = [&](auto count, auto type_of, auto presence_of) {
      std::vector<Parameter> parameters;
      for (size_t i = 0; i < count(op); ++i) {
        const ONNXTensorElementDataType type = type_of(op, i);
        parameters.push_back(
            {type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED ? ElementType::Undefined : engine_type(type),
             presence_of != nullptr ? presence_of(op, i) : INPUT_OUTPUT_REQUIRED});
      }
      return parameters;
    };
    const bool tells_presence = op->version >= kCharacteristicsSince;
    inputs = list(op->GetInputTypeCount, op->GetInputType, tells_presence ? op->GetInputCharacteristic : nullptr);
    outputs = list(op->GetOutputTypeCount, op->GetOutputType, tells_presence ? op->GetOutputCharacteristic : nullptr);
    if (op->version < kOpsetRangeSince) return;
    if (op->GetStartVersion != nullptr) first_opset = op->GetStartVersion(op);
    if (op->GetEndVersion != nullptr) last_opset = op->GetEndVersion(op);
  }

  const OrtCustomOp* op;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  int first_opset = 1;
  int last_opset = INT_MAX;
};

// The last parameter may stand for any number of values.
const Parameter* parameter_at(const std::vector<Parameter>& parameters, size_t index) {
  if (index < parameters.size()) return &parameters[index];
  return !parameters.empty() && parameters.back().presence == INPUT_OUTPUT_VARIADIC ? &parameters.back() : nullptr;
}

// An omitted value has no name, and one whose type is not known yet passes for any.
bool suit(const std::vector<Parameter>& parameters, const std::vector<ValueInfo>& values) {
  for (size_t i = 0; i < std::max(parameters.size(), values.size()); ++i) {
    const Parameter* const parameter = parameter_at(parameters, i);
    if (i >= values.size() || values[i].name.empty()) {
      if (parameter != nullptr && parameter->presence == INPUT_OUTPUT_REQUIRED) return false;
    } else if (parameter == nullptr ||
               (parameter->type != values[i].element_type && parameter->type != ElementType::Undefined &&
                values[i].element_type != ElementType::Undefined)) {
      return false;
    }
  }
  return true;
}

// An output of any type has that of the first input of any type.
ElementType output_type(const Overload& overload, size_t index, const std::vector<ElementType>& inputs) {
  const Parameter* const output = parameter_at(overload.outputs, index);
  if (output != nullptr && output->type != ElementType::Undefined) return output->type;
  for (size_t i = 0; i < std::min(overload.inputs.size(), inputs.size()); ++i) {
    if (overload.inputs[i].type == ElementType::Undefined) return inputs[i];
  }
  return inputs.empty() ? ElementType::Undefined : inputs.front();
}

// One overload's kernel for one node.
class Instance {
 public:
  Instance(const Overload& overload, OrtKernelInfo info) : overload_(overload), info_(std::move(info)) {
    info_.since_version = overload.first_opset;
    std::vector<ElementType> types;
    for (const ValueInfo& input : info_.node.input_infos) types.push_back(input.element_type);
    for (size_t i = 0; i < info_.outputs.size(); ++i) info_.outputs[i].element_type = output_type(overload, i, types);
    const OrtCustomOp& op = *overload.op;
    const OrtApi* const api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (op.version >= kStatusesSince && op.CreateKernelV2 != nullptr && op.CreateKernel == nullptr) {
      check(op.CreateKernelV2(&op, api, &info_, &kernel_), label());
    } else {
      kernel_ = op.CreateKernel(&op, api, &info_);
    }
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() { overload_.op->KernelDestroy(kernel_); }

  bool takes(const std::vector<Value>& inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].kind() == ValueKind::None) continue;
      const ElementType wanted = parameter_at(overload_.inputs, i)->type;
      if (wanted != ElementType::Undefined && wanted != inputs[i].tensor().type()) return false;
    }
    return true;
  }

  std::vector<Value> run(KernelCall& call) const {
    OrtKernelContext context{info_, call, {}, std::vector<OrtValue>(info_.outputs.size()), {}};
    std::vector<ElementType> types;
    for (const Value& input : call.inputs()) {
      context.inputs.push_back({input});
      types.push_back(input.kind() == ValueKind::Tensor ? input.tensor().type() : ElementType::Undefined);
    }
    for (size_t i = 0; i < info_.outputs.size(); ++i) context.output_types.push_back(output_type(overload_, i, types));
    const OrtCustomOp& op = *overload_.op;
    if (op.version >= kStatusesSince && op.KernelComputeV2 != nullptr) {
      check(op.KernelComputeV2(kernel_, &context), label());
    } else {
      op.KernelCompute(kernel_, &context);
    }
    std::vector<Value> outputs;
    for (OrtValue& output : context.outputs) outputs.push_back(std::move(output.value));
    return outputs;
  }

 private:
  std::string label() const { return fmt::format("node '{}' ({})", info_.node.name, info_.type); }

  Overload overload_;
  OrtKernelInfo info_;
  void* kernel_ = nullptr;
};

// `info` is what all nodes of the operator have in common.
Kernel make_kernel(const std::vector<Overload>& overloads, OrtKernelInfo info, const KernelNode& node) {
  info.node = node;
  for (const Value& constant : node.constant_inputs) info.constants.push_back({constant});
  for (const std::string& name : node.output_names) info.outputs.push_back({.name = name, .kind = ValueKind::Tensor});
  // Where an input's type is not known at load, several may suit, and each run chooses.
  std::vector<std::shared_ptr<const Instance>> instances;
  std::string types;
  bool are_types_known = true;
  for (const ValueInfo& input : node.input_infos) {
    types +=
        fmt::format("{}{}", types.empty() ? "" : ", ", input.name.empty() ? "omitted" : to_string(input.element_type));
    are_types_known &= input.name.empty() || input.element_type != ElementType::Undefined;
  }
  for (const Overload& overload : overloads) {
    // A model need not import the opset of a custom domain, which is then 0 here.
    const bool has_opset = node.opset <= 0 || (node.opset >= overload.first_opset && node.opset <= overload.last_opset);
    if (!has_opset || !suit(overload.inputs, node.input_infos) || !suit(overload.outputs, info.outputs)) continue;
    instances.push_back(std::make_shared<Instance>(overload, info));
    if (are_types_known) break;
  }
  if (instances.empty()) {
    throw Error(ErrorCode::InvalidModel,
                fmt::format("its custom operator has no kernel for the inputs ({}) and {} outputs at opset {}", types,
                            node.outputs, node.opset));
  }
  return [instances](KernelCall& call) {
    for (const auto& instance : instances) {
      if (instance->takes(call.inputs())) return instance->run(call);
    }
    throw Error(ErrorCode::UnsupportedOperator, "its custom operator has no kernel for the types of its inputs");
  };
}

// Of the first outputs, as far as every overload always gives the same.
std::vector<ElementType> common_output_types(const std::vector<Overload>& overloads) {
  std::vector<ElementType> types;
  for (const Parameter& output : overloads.front().outputs) {
    const auto agrees = [&](const Overload& other) {
      const Parameter* const same = parameter_at(other.outputs, types.size());
      return same != nullptr && same->presence == INPUT_OUTPUT_REQUIRED && same->type == output.type;
    };
    if (output.type == ElementType::Undefined || !std::all_of(overloads.begin(), overloads.end(), agrees)) break;
    types.push_back(output.type);
  }
  return types;
}

#ifdef _WIN32
void* open_library(const std::filesystem::path& path) {
  const HMODULE handle = LoadLibraryExW(path.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (handle == nullptr) fail(ORT_FAIL, "{} cannot be loaded (error {})", path.string(), GetLastError());
  return handle;
}

void* find_function(void* library, const char* name) {
  return reinterpret_cast<void*>(
      GetProcAddress(library != nullptr ? static_cast<HMODULE>(library) : GetModuleHandleW(nullptr), name));
}
#else
void* open_library(const std::filesystem::path& path) {
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(ORT_FAIL, "the library of custom operators cannot be loaded: {}", dlerror());
  return handle;
}

void* find_function(void* library, const char* name) {
  return dlsym(library != nullptr ? library : RTLD_DEFAULT, name);
}
#endif

// A null library is the whole process.
void call_registration(OrtSessionOptions& options, void* library, const char* name, std::string_view where) {
  void* const function = find_function(library, name);
  if (function == nullptr) fail(ORT_FAIL, "{} has no function {}", where, name);
  check(reinterpret_cast<RegisterCustomOpsFn>(function)(&options, OrtGetApiBase()), where);
}

}  // namespace

std::vector<CustomOperator> custom_operators(const OrtSessionOptions& options, const OrtLogger& logger) {
  std::map<std::pair<std::string, std::string>, std::vector<Overload>> by_name;
  for (const OrtCustomOpDomain* domain : options.custom_domains) {
    for (const OrtCustomOp* op : domain->operators) {
      const char* const provider = op->GetExecutionProviderType(op);
      if (provider == nullptr || provider == std::string_view(kCpuProvider))
        by_name[{domain->name, op->GetName(op)}].emplace_back(*op);
    }
  }
  std::vector<CustomOperator> operators;
  for (const auto& named : by_name) {
    const OrtKernelInfo info{
        .domain = named.first.first, .type = named.first.second, .logger = logger, .config = options.config};
    const auto make = [overloads = named.second, info](const KernelNode& node) {
      return make_kernel(overloads, info, node);
    };
    operators.push_back({info.domain, info.type, make, common_output_types(named.second)});
  }
  return operators;
}

void* register_library(OrtSessionOptions& options, const std::filesystem::path& path) {
  void* const library = open_library(path);
  call_registration(options, library, "RegisterCustomOps", path.string());
  return library;
}

void register_by_function(OrtSessionOptions& options, const std::string& name) {
  call_registration(options, nullptr, name.c_str(), "the process");
}

}  // namespace whimbrel::ort
