// Execution providers and their devices.
#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/options.h"
#include "onnxruntime_api/objects/variables.h"
#include "whimbrel/error.h"
#include "whimbrel/session.h"

struct OrtCUDAProviderOptionsV2 {
  std::map<std::string, std::string> settings;
};

namespace whimbrel::ort {
namespace {

using Settings = std::map<std::string, std::string>;

Settings settings_from(const char* const* keys, const char* const* values, size_t count) {
  Settings settings;
  const auto texts = pointers_of(values, count, "values");
  size_t index = 0;
  for (const char* key : pointers_of(keys, count, "keys")) settings[key] = texts[index++];
  return settings;
}

// A provider that cannot be used fails here and not at the load, since that is where programs look for it.
void append_provider(OrtSessionOptions& options, const std::string& name, Settings settings) {
  SessionOptions chosen{.provider = name, .provider_options = std::move(settings)};
  if (const auto device = chosen.provider_options.find("device_id"); device != chosen.provider_options.end())
    chosen.device_id = std::atoi(device->second.c_str());
  if (name != kCpuProvider) try_options(chosen);
  if (std::exchange(options.has_provider, true)) return;
  options.engine.provider = chosen.provider;
  options.engine.device_id = chosen.device_id;
  options.engine.provider_options = chosen.provider_options;
}

Settings settings_from(const OrtCUDAProviderOptions& cuda) {
  if (cuda.has_user_compute_stream != 0)
    fail(ORT_NOT_IMPLEMENTED, "Whimbrel's CUDA provider takes no stream of the caller's");
  constexpr const char* kSearches[] = {"EXHAUSTIVE", "HEURISTIC", "DEFAULT"};
  return {{"device_id", std::to_string(cuda.device_id)},
          {"gpu_mem_limit", std::to_string(cuda.gpu_mem_limit)},
          {"arena_extend_strategy", cuda.arena_extend_strategy == 0 ? "kNextPowerOfTwo" : "kSameAsRequested"},
          {"cudnn_conv_algo_search", kSearches[std::clamp<int>(cuda.cudnn_conv_algo_search, 0, 2)]},
          {"do_copy_in_default_stream", cuda.do_copy_in_default_stream != 0 ? "1" : "0"}};
}

// Only names that ONNX Runtime has too, as Java's binding does not start if it meets another. Trying the providers
// takes a while, and some programs ask for every session.
const std::vector<std::string>& provider_names() {
  static const auto& names = *[] {
    auto* const usable = new std::vector<std::string>;
    if (is_provider_available(kCudaProvider)) usable->emplace_back(kCudaProvider);
    usable->emplace_back(kCpuProvider);
    return usable;
  }();
  return names;
}

void add_cuda_entries(OrtApi& api) {
  using Cuda = OrtCUDAProviderOptionsV2;
  ENTRY(SessionOptionsAppendExecutionProvider_CUDA) = [](OrtSessionOptions& options,
                                                         const OrtCUDAProviderOptions& cuda) {
    append_provider(options, kCudaProvider, settings_from(cuda));
  };
  ENTRY(SessionOptionsAppendExecutionProvider_CUDA_V2) = [](OrtSessionOptions& options, const Cuda& cuda) {
    append_provider(options, kCudaProvider, cuda.settings);
  };
  ENTRY(CreateCUDAProviderOptions) = [](Cuda*& out) { out = new Cuda; };
  ENTRY(ReleaseCUDAProviderOptions) = [](Cuda* cuda) { delete cuda; };
  ENTRY(UpdateCUDAProviderOptions) = [](Cuda& cuda, const char* const* keys, const char* const* values, size_t count) {
    for (const auto& [key, value] : settings_from(keys, values, count)) cuda.settings[key] = value;
  };
  ENTRY(GetCUDAProviderOptionsAsString) = [](const Cuda& cuda, OrtAllocator& allocator, char*& out) {
    std::string text;
    for (const auto& [key, value] : cuda.settings) text += fmt::format("{}{}={}", text.empty() ? "" : ";", key, value);
    out = copy_text(allocator, text).release();
  };
}

// Programs choose among these by themselves, so only the CPU is listed: a GPU provider must be asked for by name.
void add_device_entries(OrtApi& api) {
  static constexpr const OrtEpDevice* kDevices[] = {&kCpuProviderDevice};
  static const auto& no_pairs = *new OrtKeyValuePairs;
  ENTRY(GetEpDevices) = [](const OrtEnv&, const OrtEpDevice* const*& devices, size_t& count) {
    devices = kDevices;
    count = std::size(kDevices);
  };
  ENTRY(EpDevice_EpName) = [](const OrtEpDevice&) { return kCpuProvider; };
  ENTRY(EpDevice_EpVendor) = [](const OrtEpDevice&) { return "Whimbrel"; };
  ENTRY(EpDevice_EpMetadata) = [](const OrtEpDevice&) { return &no_pairs; };
  ENTRY(EpDevice_EpOptions) = [](const OrtEpDevice&) { return &no_pairs; };
  ENTRY(EpDevice_Device) = [](const OrtEpDevice&) { return &kCpu; };
  ENTRY(EpDevice_MemoryInfo) = [](const OrtEpDevice&, int type) {
    return type == OrtDeviceMemoryType_DEFAULT ? &host_memory() : nullptr;
  };
  ENTRY(HardwareDevice_Type) = [](const OrtHardwareDevice&) { return OrtHardwareDeviceType_CPU; };
  // The CPU's maker is not told.
  ENTRY(HardwareDevice_Vendor) = [](const OrtHardwareDevice&) { return ""; };
  ENTRY(HardwareDevice_VendorId) = [](const OrtHardwareDevice&) { return uint32_t{0}; };
  ENTRY(HardwareDevice_DeviceId) = [](const OrtHardwareDevice&) { return uint32_t{0}; };
  ENTRY(HardwareDevice_Metadata) = [](const OrtHardwareDevice&) { return &no_pairs; };
  ENTRY(SessionOptionsAppendExecutionProvider_V2) = [](OrtSessionOptions& options, OrtEnv&,
                                                       const OrtEpDevice* const* devices, size_t count,
                                                       const char* const*, const char* const*, size_t) {
    if (pointers_of(devices, count, "devices").empty()) fail(ORT_INVALID_ARGUMENT, "no device is given");
    append_provider(options, kCpuProvider, {});
  };
  // Every policy picks the one device.
  ENTRY(SessionOptionsSetEpSelectionPolicy) = [](OrtSessionOptions&, int /*policy*/) {};
}

}  // namespace

void add_provider_entries(OrtApi& api) {
  add_cuda_entries(api);
  add_device_entries(api);

  ENTRY(GetAvailableProviders) = [](char**& out, int& count) {
    const std::vector<std::string>& names = provider_names();
    out = new char*[names.size()];
    count = static_cast<int>(names.size());
    for (int i = 0; i < count; ++i) out[i] = const_cast<char*>(names[i].c_str());
  };
  ENTRY(ReleaseAvailableProviders) = [](char** names, int) { delete[] names; };
  ENTRY(SessionOptionsAppendExecutionProvider) = [](OrtSessionOptions& options, const std::string& name,
                                                    const char* const* keys, const char* const* values, size_t count) {
    const std::string whole = name.ends_with("ExecutionProvider") ? name : name + "ExecutionProvider";
    if (whole != kCpuProvider && whole != kCudaProvider && whole != "VulkanExecutionProvider")
      fail(ORT_INVALID_ARGUMENT, "there is no provider '{}'; Whimbrel has CPU, CUDA and Vulkan", name);
    append_provider(options, whole, settings_from(keys, values, count));
  };
}

}  // namespace whimbrel::ort
