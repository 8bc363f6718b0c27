// The engine's side of the CUDA provider: it opens the plug-in, which drives ONNX Runtime.
#include "providers/provider.h"

#include <filesystem>

#include "base/platform/library.h"
#include "providers/options.h"

namespace whimbrel {
namespace {

// The plug-in lies beside the library, and its name has the version, since the two share C++ types.
OpenDelegate load_plugin() {
  const std::filesystem::path path =
      platform::own_library().replace_filename("libwhimbrel_cuda-" WHIMBREL_VERSION ".so");
  const platform::Symbol entry = platform::find_symbol(path.string(), kOpenDelegate);
  if (entry.address != nullptr) return reinterpret_cast<OpenDelegate>(entry.address);
  fail(ErrorCode::RuntimeUnavailable,
       "{} needs its plug-in ({}); on Linux, build Whimbrel with -DWHIMBREL_ONNXRUNTIME=DIR, the folder of a copy of "
       "ONNX Runtime that has its headers",
       kCudaProvider, entry.error);
}

class CudaProvider final : public Provider {
 public:
  // With `is_for_tests`, ONNX Runtime's CPU provider stands in for CUDA, so that the bridge runs without a GPU.
  constexpr explicit CudaProvider(bool is_for_tests) : is_for_tests_(is_for_tests) {}

  std::string_view name() const override { return is_for_tests_ ? "OnnxRuntimeCpuForTests" : kCudaProvider; }
  std::string_view short_name() const override { return is_for_tests_ ? "" : "cuda"; }

  bool is_usable() const override {
    try {
      return open_delegate({.provider = std::string(name())}) != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  void check(SessionOptions& options) const override {
    if (!options.custom_operators.empty()) fail(ErrorCode::InvalidArgument, "{} cannot run custom operators", name());
    if (!options.initializers.empty()) fail(ErrorCode::InvalidArgument, "{} cannot replace initializers", name());
    if (options.per_row_quantization) fail(ErrorCode::InvalidArgument, "{} has no per_row_quantization", name());
    expect_no_cpu_options(options);
  }

  std::unique_ptr<Delegate> open_delegate(const SessionOptions& options) const override {
    ProviderOptions given(options.provider_options);
    const bool wants_tf32 = given.flag("use_tf32");
    const bool wants_graph = given.flag("enable_cuda_graph");
    if (given.number("device_id", options.device_id, 0, INT_MAX) != options.device_id)
      fail(ErrorCode::InvalidArgument, "provider option 'device_id' differs from the session's, {}", options.device_id);
    const DelegateRequest request{options, given.library("WHIMBREL_ONNXRUNTIME_LIBRARY", "libonnxruntime.so.1"),
                                  given.flag("strict_placement"), is_for_tests_, given.rest()};
    std::unique_ptr<Delegate> delegate(load_plugin()(request));
    // Only now, as the options of a provider that cannot be used are not judged.
    if (wants_tf32) fail(ErrorCode::InvalidArgument, "use_tf32 is 1, but {} runs in FP32", kCudaProvider);
    if (wants_graph) {
      fail(ErrorCode::InvalidArgument,
           "enable_cuda_graph is 1, but a CUDA graph needs its inputs and outputs at fixed addresses, and {} takes new "
           "ones in each run",
           kCudaProvider);
    }
    return delegate;
  }

 private:
  bool is_for_tests_;
};

constexpr CudaProvider kCuda(false);
constexpr CudaProvider kBridgeForTests(true);

}  // namespace

const Provider& cuda_provider() { return kCuda; }
const Provider& cuda_bridge_for_tests() { return kBridgeForTests; }

}  // namespace whimbrel
