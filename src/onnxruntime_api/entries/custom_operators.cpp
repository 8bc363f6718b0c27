// Registering custom operators, and what their kernels may ask.
#include "onnxruntime_api/objects/custom_operators.h"

#include <cstring>

#include "onnxruntime_api/entries/entry.h"
#include "whimbrel/run_node.h"

struct OrtOpAttr {
  std::string name;
  whimbrel::AttributeValue value;
};

// A standard operator that a kernel calls.
struct OrtOp {
  whimbrel::SingleNode node;
};

namespace whimbrel::ort {
namespace {

template <class T>
const T& attribute_of(const OrtKernelInfo& info, const std::string& name, OrtErrorCode code = ORT_FAIL) {
  const auto found = info.node.attributes.find(name);
  if (found == info.node.attributes.end()) fail(code, "node '{}' has no attribute '{}'", info.node.name, name);
  if (const T* value = std::get_if<T>(&found->second)) return *value;
  fail(code, "attribute '{}' of node '{}' has another type", name, info.node.name);
}

OrtTypeInfo* new_type_info(const ValueInfo& value) {
  if (value.element_type == ElementType::Undefined)
    fail(ORT_INVALID_GRAPH, "the type of '{}' is not known", value.name);
  const bool has_shape = value.shape.has_value();
  return new OrtTypeInfo{
      .kind = ONNX_TYPE_TENSOR,
      .tensor = {api_type(value.element_type), value.shape.value_or(std::vector<Dimension>()), has_shape}};
}

void add_registering_entries(OrtApi& api) {
  ENTRY(CreateCustomOpDomain) = [](const std::string& name, OrtCustomOpDomain*& out) {
    out = new OrtCustomOpDomain{name};
  };
  RELEASE_ENTRY(CustomOpDomain);
  ENTRY(CustomOpDomain_Add) = [](OrtCustomOpDomain& domain, const OrtCustomOp& op) { domain.operators.push_back(&op); };
  ENTRY(AddCustomOpDomain) = [](OrtSessionOptions& options, OrtCustomOpDomain& domain) {
    options.custom_domains.push_back(&domain);
  };
  ENTRY(RegisterCustomOpsLibrary) = [](OrtSessionOptions& options, const std::string& path, void*& handle) {
    handle = register_library(options, path);
  };
  ENTRY(RegisterCustomOpsLibrary_V2) = [](OrtSessionOptions& options, const std::filesystem::path& path) {
    register_library(options, path);
  };
  ENTRY(RegisterCustomOpsUsingFunction) = [](OrtSessionOptions& options, const std::string& name) {
    register_by_function(options, name);
  };
}

void add_attribute_entries(OrtApi& api) {
  using Info = OrtKernelInfo;
  ENTRY(KernelInfoGetAttribute_float) = [](const Info& info, const std::string& name, float& out) {
    out = attribute_of<float>(info, name);
  };
  ENTRY(KernelInfoGetAttribute_int64) = [](const Info& info, const std::string& name, int64_t& out) {
    out = attribute_of<int64_t>(info, name);
  };
  ENTRY(KernelInfoGetAttribute_string) = [](const Info& info, const std::string& name, char* out, size_t& size) {
    copy_out(attribute_of<std::string>(info, name), out, size);
  };
  ENTRY(KernelInfoGetAttributeArray_float) = [](const Info& info, const std::string& name, float* out, size_t& size) {
    copy_out<float>(attribute_of<std::vector<float>>(info, name), out, size);
  };
  ENTRY(KernelInfoGetAttributeArray_int64) = [](const Info& info, const std::string& name, int64_t* out, size_t& size) {
    copy_out<int64_t>(attribute_of<std::vector<int64_t>>(info, name), out, size);
  };
  ENTRY(KernelInfoGetAttribute_tensor) = [](const Info& info, const std::string& name, OrtAllocator& allocator,
                                            OrtValue*& out) {
    out = new OrtValue{copy_tensor(allocator, attribute_of<Tensor>(info, name))};
  };
}

void add_kernel_info_entries(OrtApi& api) {
  using Info = OrtKernelInfo;
  ENTRY(CopyKernelInfo) = [](const Info& info, Info*& out) { out = new Info(info); };
  RELEASE_ENTRY(KernelInfo);
  ENTRY(KernelInfo_GetNodeName) = [](const Info& info, char* out, size_t& size) {
    copy_out(info.node.name, out, size);
  };
  ENTRY(KernelInfo_GetOperatorDomain) = [](const Info& info, char* out, size_t& size) {
    copy_out(info.domain, out, size);
  };
  ENTRY(KernelInfo_GetOperatorType) = [](const Info& info, char* out, size_t& size) { copy_out(info.type, out, size); };
  ENTRY(KernelInfo_GetOperatorSinceVersion) = [](const Info& info, int& out) { out = info.since_version; };
  ENTRY(KernelInfo_GetInputCount) = [](const Info& info, size_t& out) { out = info.node.inputs; };
  ENTRY(KernelInfo_GetOutputCount) = [](const Info& info, size_t& out) { out = info.node.outputs; };
  ENTRY(KernelInfo_GetInputName) = [](const Info& info, size_t index, char* out, size_t& size) {
    copy_out(item_at(info.node.input_infos, index, "input").name, out, size);
  };
  ENTRY(KernelInfo_GetOutputName) = [](const Info& info, size_t index, char* out, size_t& size) {
    copy_out(item_at(info.outputs, index, "output").name, out, size);
  };
  ENTRY(KernelInfo_GetInputTypeInfo) = [](const Info& info, size_t index, OrtTypeInfo*& out) {
    out = new_type_info(item_at(info.node.input_infos, index, "input"));
  };
  ENTRY(KernelInfo_GetOutputTypeInfo) = [](const Info& info, size_t index, OrtTypeInfo*& out) {
    out = new_type_info(item_at(info.outputs, index, "output"));
  };
  ENTRY(KernelInfoGetConstantInput_tensor) = [](const Info& info, size_t index, int& is_constant,
                                                const OrtValue*& out) {
    is_constant = index < info.constants.size() && info.constants[index].value.kind() != ValueKind::None;
    if (is_constant != 0) out = &info.constants[index];
  };
  ENTRY(KernelInfo_GetLogger) = [](const Info& info, const OrtLogger*& out) { out = &info.logger; };
  ENTRY(KernelInfo_GetConfigEntries) = [](const Info& info, OrtKeyValuePairs*& out) {
    out = new OrtKeyValuePairs(info.config);
  };
  ENTRY(KernelInfoGetAllocator) = [](const Info&, int /*memory_type*/, OrtAllocator*& out) {
    out = &default_allocator();
  };
}

// Null for an output that the node omits.
OrtValue* output_of(OrtKernelContext& context, size_t index, const Shape& shape) {
  if (index >= context.outputs.size() || context.info.outputs[index].name.empty()) return nullptr;
  Value& output = context.outputs[index].value;
  if (output.kind() == ValueKind::None) {
    output = context.call.allocate(context.output_types[index], shape);
  } else if (output.tensor().shape() != shape) {
    fail(ORT_FAIL, "output {} has the shape {} already, and not {}", index, to_string(output.tensor().shape()),
         to_string(shape));
  }
  return &context.outputs[index];
}

void add_kernel_context_entries(OrtApi& api) {
  using Context = OrtKernelContext;
  ENTRY(KernelContext_GetInputCount) = [](const Context& context, size_t& out) { out = context.inputs.size(); };
  ENTRY(KernelContext_GetOutputCount) = [](const Context& context, size_t& out) { out = context.outputs.size(); };
  ENTRY(KernelContext_GetInput) = [](const Context& context, size_t index, const OrtValue*& out) {
    const bool is_given = index < context.inputs.size() && context.inputs[index].value.kind() != ValueKind::None;
    out = is_given ? &context.inputs[index] : nullptr;
  };
  ENTRY(KernelContext_GetOutput) = [](Context& context, size_t index, const int64_t* sizes, size_t rank,
                                      OrtValue*& out) {
    const auto shape = array_of(sizes, rank, "dimensions");
    out = output_of(context, index, Shape(shape.begin(), shape.end()));
  };
  ENTRY(KernelContext_GetLogger) = [](const Context& context, const OrtLogger*& out) { out = &context.info.logger; };
  ENTRY(KernelContext_GetAllocator) = [](const Context&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    expect_on_host(memory);
    out = &default_allocator();
  };
  // The kernel frees it, through the allocator above.
  ENTRY(KernelContext_GetScratchBuffer) = [](const Context&, const OrtMemoryInfo& memory, size_t bytes, void*& out) {
    expect_on_host(memory);
    out = allocate_bytes(default_allocator(), bytes);
  };
  ENTRY(KernelContext_GetGPUComputeStream) = [](const Context&, void*& out) { out = nullptr; };
  ENTRY(KernelContext_ParallelFor) = [](const Context& context, void (*body)(void*, size_t), size_t total,
                                        size_t batches, void* data) {
    if (body == nullptr) fail(ORT_INVALID_ARGUMENT, "the function is null");
    const size_t tasks = batches == 0 ? total : std::min(batches, total);
    context.call.parallel_for(static_cast<int64_t>(tasks), [&](int64_t task) {
      for (size_t i = task; i < total; i += tasks) body(data, i);
    });
  };
}

AttributeValue attribute_from(const void* data, size_t count, int type) {
  const auto list = [&]<class T>(const T* items) { return std::vector<T>(items, items + count); };
  switch (type) {
    case ORT_OP_ATTR_INT:
      return *static_cast<const int64_t*>(data);
    case ORT_OP_ATTR_FLOAT:
      return *static_cast<const float*>(data);
    case ORT_OP_ATTR_STRING:
      return std::string(static_cast<const char*>(data), count);
    case ORT_OP_ATTR_INTS:
      return list(static_cast<const int64_t*>(data));
    case ORT_OP_ATTR_FLOATS:
      return list(static_cast<const float*>(data));
    case ORT_OP_ATTR_STRINGS: {
      const auto texts = pointers_of(static_cast<const char* const*>(data), count, "strings");
      return std::vector<std::string>(texts.begin(), texts.end());
    }
    default:
      fail(ORT_INVALID_ARGUMENT, "an attribute of type {} cannot be made", type);
  }
}

void add_standard_operator_entries(OrtApi& api) {
  ENTRY(CreateOpAttr) = [](const std::string& name, NotNull<const void> data, int count, int type, OrtOpAttr*& out) {
    out = new OrtOpAttr{name, attribute_from(data.pointer, std::max(count, 0), type)};
  };
  RELEASE_ENTRY(OpAttr);
  // The types come with the inputs of each call, so the constraints on them are not needed.
  ENTRY(CreateOp) = [](const OrtKernelInfo&, const std::string& type, const std::string& domain, int opset,
                       const char**, const ONNXTensorElementDataType*, int, const OrtOpAttr* const* attributes,
                       int attribute_count, int /*inputs*/, int outputs, OrtOp*& out) {
    SingleNode node{.type = type, .outputs = outputs, .domain = domain, .opset = opset};
    for (const OrtOpAttr* attribute : pointers_of(attributes, std::max(attribute_count, 0), "attributes"))
      node.attributes[attribute->name] = attribute->value;
    out = new OrtOp{std::move(node)};
  };
  RELEASE_ENTRY(Op);
  ENTRY(InvokeOp) = [](const OrtKernelContext&, const OrtOp& op, const OrtValue* const* inputs, int input_count,
                       OrtValue* const* outputs, int output_count) {
    if (output_count != op.node.outputs)
      fail(ORT_INVALID_ARGUMENT, "the operator has {} outputs, and not {}", op.node.outputs, output_count);
    std::vector<Value> values;
    for (const OrtValue* input : array_of(inputs, std::max(input_count, 0), "inputs"))
      values.push_back(input != nullptr ? input->value : Value());
    const auto targets = pointers_of(outputs, std::max(output_count, 0), "outputs");
    const std::vector<Value> results = run_node(op.node, values);
    for (size_t i = 0; i < targets.size(); ++i) copy_elements(results[i].tensor(), targets[i]->value.tensor());
  };
}

}  // namespace

void add_custom_operator_entries(OrtApi& api) {
  add_registering_entries(api);
  add_attribute_entries(api);
  add_kernel_info_entries(api);
  add_kernel_context_entries(api);
  add_standard_operator_entries(api);
}

}  // namespace whimbrel::ort
