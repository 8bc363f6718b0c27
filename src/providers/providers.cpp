#include "providers/providers.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/platform/library.h"
#include "cpu/gemm/bfloat16.h"
#include "passes/passes.h"
#include "providers/options.h"
#include "providers/vulkan/provider.h"
#include "whimbrel/vulkan.h"

namespace whimbrel {
namespace {

// Lets tests drive the CUDA bridge on a machine without a GPU. Nothing lists it.
constexpr std::string_view kBridgeForTests = "OnnxRuntimeCpuForTests";

// A pass that is not here may make operators that only the CPU has.
constexpr std::array<std::string_view, 15> kVulkanPasses{"fold_constants",   "remove_identities",
                                                         "merge_duplicates", "fuse_dynamic_quantization",
                                                         "fuse_qdq",         "shorten_shape_arithmetic",
                                                         "merge_transposes", "sink_reshapes",
                                                         "fuse_activations", "fuse_normalizations",
                                                         "fuse_attention",   "fuse_quantized_epilogues",
                                                         "fuse_matmul",      "fuse_conv",
                                                         "fuse_elementwise"};

bool is_delegated(const SessionOptions& options) {
  return options.provider == kCudaProvider || options.provider == kBridgeForTests;
}

// The plug-in lies beside the library, and its name has the version, since the two share C++ types.
OpenDelegate load_plugin() {
  const std::filesystem::path path =
      platform::own_library().replace_filename("libwhimbrel_cuda-" WHIMBREL_VERSION ".so");
  const platform::Symbol entry = platform::find_symbol(path.string(), kOpenDelegate);
  if (entry.address != nullptr) return reinterpret_cast<OpenDelegate>(entry.address);
  fail(ErrorCode::RuntimeUnavailable,
       "{} needs its plug-in ({}); on Linux, build Whimbrel with -DWHIMBREL_ONNXRUNTIME=DIR, the folder of a copy of "
       "ONNX Runtime "
       "that has its headers",
       kCudaProvider, entry.error);
}

bool has_cuda() {
  try {
    return open_delegate({.provider = std::string(kCudaProvider)}) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void settle_provider(SessionOptions& options) {
  using Alias = std::pair<std::string_view, std::string_view>;
  for (const auto& [alias, name] : {Alias{"cpu", kCpuProvider}, {"vulkan", kVulkanProvider}, {"cuda", kCudaProvider}}) {
    if (options.provider == alias) options.provider = name;
  }
  if (options.provider != kCpuProvider && options.provider != kVulkanProvider && !is_delegated(options)) {
    fail(ErrorCode::ProviderUnavailable, "provider '{}' is not available; Whimbrel has {}, {} and {}", options.provider,
         kCpuProvider, kVulkanProvider, kCudaProvider);
  }
  // Programs for ONNX Runtime give every provider in their list the same device.
  if (options.provider == kCpuProvider) options.device_id = 0;
  if (options.device_id < 0)
    fail(ErrorCode::ProviderUnavailable, "{} has no device {}; the first is 0", options.provider, options.device_id);
  if (options.vulkan_context && options.provider != kVulkanProvider)
    fail(ErrorCode::InvalidArgument, "vulkan_context is set, but the provider is {}", options.provider);
  if (is_delegated(options) && !options.custom_operators.empty())
    fail(ErrorCode::InvalidArgument, "{} cannot run custom operators", options.provider);
  if (is_delegated(options) && options.per_row_quantization)
    fail(ErrorCode::InvalidArgument, "{} has no per_row_quantization", options.provider);
  if (options.provider != kCpuProvider && options.flush_denormals)
    fail(ErrorCode::ProviderUnavailable, "{} cannot be told to flush denormal numbers", options.provider);
  if (options.precision == Precision::BFloat16) {
    if (options.provider != kCpuProvider)
      fail(ErrorCode::ProviderUnavailable, "{} has no precision bf16; only {} has", options.provider, kCpuProvider);
    cpu::require_bfloat16_products();
  }
  // A device has one queue, which takes the nodes in order.
  if (options.provider == kVulkanProvider && options.inter_op_threads > 1) options.inter_op_threads = 1;
}

std::vector<std::string> find_providers() {
  std::vector<std::string> names;
  if (has_cuda()) names.emplace_back(kCudaProvider);
  if (vulkan::has_hardware_device()) names.emplace_back(kVulkanProvider);
  names.emplace_back(kCpuProvider);
  return names;
}

std::shared_ptr<Device> open_device(const SessionOptions& options) {
  return options.provider == kVulkanProvider ? vulkan::open_device(options) : nullptr;
}

std::unique_ptr<Placer> make_placer(const SessionOptions& options) {
  if (options.provider != kVulkanProvider) return nullptr;
  return vulkan::make_placer(ProviderOptions(options.provider_options).flag("strict_placement"));
}

std::unique_ptr<Delegate> open_delegate(const SessionOptions& options) {
  if (!is_delegated(options)) return nullptr;
  ProviderOptions given(options.provider_options);
  const bool wants_tf32 = given.flag("use_tf32");
  if (given.number("device_id", options.device_id, 0, INT_MAX) != options.device_id)
    fail(ErrorCode::InvalidArgument, "provider option 'device_id' differs from the session's, {}", options.device_id);
  const DelegateRequest request{options, given.library("WHIMBREL_ONNXRUNTIME_LIBRARY", "libonnxruntime.so.1"),
                                given.flag("strict_placement"), options.provider == kBridgeForTests, given.rest()};
  std::unique_ptr<Delegate> delegate(load_plugin()(request));
  // Only now, as the options of a provider that cannot be used are not judged.
  if (wants_tf32) fail(ErrorCode::InvalidArgument, "use_tf32 is 1, but {} runs in FP32", kCudaProvider);
  return delegate;
}

std::vector<std::string> passes_left_out(const SessionOptions& options) {
  std::vector<std::string> names = options.disabled_passes;
  if (options.provider != kVulkanProvider) return names;
  for (const std::string& name : optional_pass_names()) {
    if (std::find(kVulkanPasses.begin(), kVulkanPasses.end(), name) == kVulkanPasses.end()) names.push_back(name);
  }
  return names;
}

}  // namespace whimbrel
