// What the library exports: ONNX Runtime's own functions, and two for the engine.
#include <cstdio>
#include <cstdlib>

#include "onnxruntime_api/objects/custom_operators.h"
#include "onnxruntime_api/table.h"
#include "support/onnxruntime_library.h"
#include "whimbrel/error.h"

#ifdef _WIN32
#define EXPORTED extern "C" __declspec(dllexport)
#else
#define EXPORTED extern "C" __attribute__((visibility("default")))
#endif

namespace whimbrel::ort {
namespace {

// The newest release of ONNX Runtime that programs are known to ask for. The headers may be older, or newer.
constexpr uint32_t kNewestVersion = std::max(32, ORT_API_VERSION);

const char* version_string() noexcept {
  static const auto& text = *new std::string(fmt::format("1.{}.0", kNewestVersion));
  return text.c_str();
}

// Tells `whimbrel exec` that the program has come here.
bool leave_mark() {
  const char* const path = std::getenv(kExecMarkVariable);
  std::FILE* const file = path != nullptr ? std::fopen(path, "r+") : nullptr;
  if (file == nullptr) return false;
  std::fputc('1', file);
  return std::fclose(file) == 0;
}

const OrtApi* table_of_version(uint32_t version) noexcept {
  [[maybe_unused]] static const bool has_marked = leave_mark();
  if (version >= 1 && version <= kNewestVersion) return &api_table();
  std::fprintf(stderr, "whimbrel: version %u of ONNX Runtime's interface is asked for, but there are 1 to %u\n",
               version, kNewestVersion);
  return nullptr;
}

// The engine's callers know only its own exception.
template <class Work>
auto with_engine_errors(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ErrorCode::InvalidArgument, error.what());
  }
}

}  // namespace
}  // namespace whimbrel::ort

EXPORTED const OrtApiBase* ORT_API_CALL OrtGetApiBase() noexcept {
  static constexpr OrtApiBase kBase{whimbrel::ort::table_of_version, whimbrel::ort::version_string};
  return &kBase;
}

EXPORTED OrtStatus* ORT_API_CALL OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                              int use_arena) noexcept {
  if (options != nullptr) options->engine.use_arena = use_arena != 0;
  return whimbrel::ort::api_table().SessionOptionsAppendExecutionProvider(options, "CPU", nullptr, nullptr, 0);
}

EXPORTED OrtStatus* ORT_API_CALL OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options,
                                                                               int device) noexcept {
  OrtCUDAProviderOptions cuda;
  cuda.device_id = device;
  return whimbrel::ort::api_table().SessionOptionsAppendExecutionProvider_CUDA(options, &cuda);
}

EXPORTED const char* whimbrel_unimplemented_entries() { return whimbrel::ort::unimplemented_entries().c_str(); }

EXPORTED void whimbrel_load_operators(const std::filesystem::path& library,
                                      std::vector<whimbrel::CustomOperator>& operators) {
  using namespace whimbrel;
  operators = ort::with_engine_errors([&] {
    OrtSessionOptions options;
    ort::register_library(options, library);
    return ort::custom_operators(options, {});
  });
  for (CustomOperator& custom : operators) {
    custom.make = [make = custom.make](const KernelNode& node) -> Kernel {
      return [kernel = ort::with_engine_errors([&] { return make(node); })](KernelCall& call) {
        return ort::with_engine_errors([&] { return kernel(call); });
      };
    };
  }
}
