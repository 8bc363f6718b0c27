// The CUDA provider: whole models in ONNX Runtime's.
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "providers/cuda/plugin/find_library.h"
#include "providers/cuda/plugin/runtime.h"
#include "providers/delegate.h"

namespace whimbrel::cuda {
namespace {

using enum Runtime::Phase;

constexpr const char* kCuda = "CUDAExecutionProvider";

// The runtime writes its profile only to a file.
class PrivateFolder {
 public:
  PrivateFolder() {
    std::error_code ignored;
    path_ = std::filesystem::temp_directory_path(ignored) / "whimbrel-XXXXXX";
    if (mkdtemp(path_.data()) == nullptr)
      throw Error(ErrorCode::InvalidArgument, "capture_placement needs a temporary folder, but cannot make " + path_);
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// The nodes in ONNX Runtime's profile.
EventLog events_of_profile(std::istream& profile) {
  using nlohmann::json;
  constexpr std::string_view kSuffix = "_kernel_time";
  EventLog log;
  const json entries = json::parse(profile, nullptr, false);
  if (!entries.is_array()) return log;
  for (const json& entry : entries) {
    std::string name = entry.value("name", "");
    if (!name.ends_with(kSuffix)) continue;
    name.resize(name.size() - kSuffix.size());
    const json details = entry.value("args", json::object());
    log.push_back({.name = name,
                   .op_type = details.value("op_name", ""),
                   .origins = {name},
                   .duration_ns = entry.value("dur", int64_t{0}) * 1000,
                   .provider = details.value("provider", "")});
  }
  return log;
}

class Bridge final : public Delegate {
 public:
  explicit Bridge(const DelegateRequest& request)
      : runtime_(Runtime::open(request.library)),
        api_(*runtime_.api),
        library_(request.library),
        settings_(runtime_.make(Starting, api_.ReleaseSessionOptions, api_.CreateSessionOptions)),
        session_(nullptr, api_.ReleaseSession) {
    const SessionOptions& options = request.options;
    const GraphOptimizationLevel level = options.optimization == OptimizationLevel::None    ? ORT_DISABLE_ALL
                                         : options.optimization == OptimizationLevel::Basic ? ORT_ENABLE_BASIC
                                                                                            : ORT_ENABLE_ALL;
    runtime_.check(api_.SetSessionGraphOptimizationLevel(settings_.get(), level), Starting);
    runtime_.check(api_.SetIntraOpNumThreads(settings_.get(), options.intra_op_threads), Starting);
    if (request.strict_placement)
      runtime_.check(api_.AddSessionConfigEntry(settings_.get(), "session.disable_cpu_ep_fallback", "1"), Starting);
    if (!request.testing) add_cuda(request);
    if (!options.capture_placement) return;
    runtime_.check(api_.EnableProfiling(settings_.get(), (profiles_.emplace().path() + "/run").c_str()), Starting);
  }

  void load(std::span<const std::byte> model, std::span<const std::byte> external_data) override {
    if (!external_data.empty()) {
      auto* bytes = const_cast<char*>(reinterpret_cast<const char*>(external_data.data()));
      const size_t size = external_data.size();
      runtime_.check(api_.AddExternalInitializersFromFilesInMemory(settings_.get(), &kDataLocation, &bytes, &size, 1),
                     Loading);
    }
    session_ = runtime_.make(Loading, api_.ReleaseSession, api_.CreateSessionFromArray, runtime_.environment,
                             model.data(), model.size(), settings_.get());
  }

  std::vector<Value> run(const Inputs& inputs, const std::vector<std::string>& names,
                         const std::stop_token& stop) override {
    std::vector<Owned<OrtValue>> held;
    std::vector<const char*> input_names;
    std::vector<const OrtValue*> values;
    for (const auto& [name, value] : inputs) {
      if (value.kind() == ValueKind::None) continue;
      input_names.push_back(name.c_str());
      values.push_back(held.emplace_back(runtime_.wrap(value)).get());
    }
    std::vector<const char*> output_names;
    for (const std::string& name : names) output_names.push_back(name.c_str());
    std::vector<OrtValue*> outputs(names.size());
    held.reserve(held.size() + outputs.size());

    const auto options = runtime_.make(Running, api_.ReleaseRunOptions, api_.CreateRunOptions);
    runtime_.check(api_.RunOptionsSetRunLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
    const std::stop_callback terminate(stop, [&] { api_.ReleaseStatus(api_.RunOptionsSetTerminate(options.get())); });
    OrtStatus* status = api_.Run(session_.get(), options.get(), input_names.data(), values.data(), values.size(),
                                 output_names.data(), outputs.size(), outputs.data());
    for (OrtValue* output : outputs) held.emplace_back(output, api_.ReleaseValue);
    try {
      runtime_.check(status);
    } catch (const Error& cause) {
      if (stop.stop_requested()) throw Error(ErrorCode::Cancelled, "the run was cancelled: it was asked to stop");
      if (cause.code() != ErrorCode::InvalidArgument) faulted_ = true;
      throw;
    }
    std::vector<Value> results;
    for (OrtValue* output : outputs) results.push_back(runtime_.copy(output));
    return results;
  }

  EventLog take_events() override {
    const std::lock_guard lock(mutex_);
    if (!profiles_) return {};
    char* path = nullptr;
    runtime_.check(api_.SessionEndProfiling(session_.get(), runtime_.allocator, &path));
    std::ifstream file(path);
    runtime_.allocator->Free(runtime_.allocator, path);
    profiles_.reset();
    return events_of_profile(file);
  }

  bool faulted() const override { return faulted_; }

  std::map<std::string, std::string> describe() const override {
    return {{"library", library_}, {"runtime_version", runtime_.version}};
  }

 private:
  void add_cuda(const DelegateRequest& request) {
    if (!runtime_.has_provider(kCuda)) {
      throw Error(ErrorCode::ProviderUnavailable, library_ + " is ONNX Runtime " + runtime_.version +
                                                      " without CUDA; install a CUDA build, such as onnxruntime-gpu");
    }
    preload_cuda_libraries(reinterpret_cast<const void*>(api_.CreateStatus));
    std::map<std::string, std::string> chosen = request.provider_options;
    chosen["device_id"] = std::to_string(request.options.device_id);
    chosen["use_tf32"] = "0";
    std::vector<const char*> keys;
    std::vector<const char*> values;
    for (const auto& [key, value] : chosen) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
    // Reading the device id is where the runtime looks for the GPU.
    const auto cuda = runtime_.make(Starting, api_.ReleaseCUDAProviderOptions, api_.CreateCUDAProviderOptions);
    runtime_.check(api_.UpdateCUDAProviderOptions(cuda.get(), keys.data(), values.data(), keys.size()), Starting);
    runtime_.check(api_.SessionOptionsAppendExecutionProvider_CUDA_V2(settings_.get(), cuda.get()), Starting);
  }

  const Runtime& runtime_;
  const OrtApi& api_;
  const std::string library_;
  std::mutex mutex_;
  std::optional<PrivateFolder> profiles_;
  Owned<OrtSessionOptions> settings_;
  Owned<OrtSession> session_;
  std::atomic<bool> faulted_{false};
};

}  // namespace
}  // namespace whimbrel::cuda

extern "C" WHIMBREL_API whimbrel::Delegate* whimbrel_open_delegate(const whimbrel::DelegateRequest& request) {
  return new whimbrel::cuda::Bridge(request);
}
