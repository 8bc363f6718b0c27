// ONNX Runtime's CPU build, dressed as a CUDA one. It notes the CUDA options that it is given, and fails on request.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <string>

namespace {

const OrtApiBase* real_base = nullptr;
const OrtApi* real = nullptr;
OrtApi dressed;
std::string cuda_options;
std::string failing_call;
std::string failure;
bool is_old = false;

OrtStatus* enter(const char* call) {
  if (failing_call != call) return nullptr;
  failing_call.clear();
  return real->CreateStatus(ORT_FAIL, failure.c_str());
}

const OrtApi* get_api(uint32_t version) noexcept {
  if (is_old) return nullptr;
  real = real_base->GetApi(version);
  dressed = *real;
  dressed.GetAvailableProviders = [](char*** names, int* count) noexcept -> OrtStatus* {
    static char cuda[] = "CUDAExecutionProvider";
    static char* list[] = {cuda};
    *names = list;
    *count = 1;
    return nullptr;
  };
  dressed.ReleaseAvailableProviders = [](char**, int) noexcept -> OrtStatus* { return nullptr; };
  dressed.CreateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2** made) noexcept -> OrtStatus* {
    *made = nullptr;
    return nullptr;
  };
  dressed.UpdateCUDAProviderOptions = [](OrtCUDAProviderOptionsV2*, const char* const* keys, const char* const* values,
                                         size_t count) noexcept {
    cuda_options.clear();
    for (size_t i = 0; i < count; ++i) cuda_options += std::string(keys[i]) + "=" + values[i] + " ";
    return enter("options");
  };
  dressed.SessionOptionsAppendExecutionProvider_CUDA_V2 =
      [](OrtSessionOptions*, const OrtCUDAProviderOptionsV2*) noexcept { return enter("append"); };
  dressed.CreateSessionFromArray = [](auto... arguments) noexcept {
    OrtStatus* status = enter("load");
    return status != nullptr ? status : real->CreateSessionFromArray(arguments...);
  };
  dressed.Run = [](auto... arguments) noexcept {
    OrtStatus* status = enter("run");
    return status != nullptr ? status : real->Run(arguments...);
  };
  return &dressed;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const OrtApiBase* shim_api_base() __asm__("OrtGetApiBase");
const OrtApiBase* shim_api_base() {
  static const OrtApiBase base{get_api, []() noexcept { return is_old ? "1.4.0" : real_base->GetVersionString(); }};
  return &base;
}

void shim_wrap(const char* library, bool pretends_to_be_old) {
  real_base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(dlopen(library, RTLD_NOW), "OrtGetApiBase"))();
  is_old = pretends_to_be_old;
}

// The next "options", "append", "load" or "run" fails.
void shim_fail(const char* call, const char* message) {
  failing_call = call;
  failure = message;
}

const char* shim_cuda_options() { return cuda_options.c_str(); }
}
#pragma GCC visibility pop
