// The options of sessions and of runs.
#include "onnxruntime_api/objects/options.h"

#include "onnxruntime_api/entries/entry.h"
#include "onnxruntime_api/objects/value.h"

namespace whimbrel::ort {
namespace {

using Options = OrtSessionOptions;

OptimizationLevel engine_level(int level) {
  if (level == ORT_DISABLE_ALL) return OptimizationLevel::None;
  if (level == ORT_ENABLE_BASIC) return OptimizationLevel::Basic;
  if (level == ORT_ENABLE_EXTENDED || level == ORT_ENABLE_LAYOUT || level == ORT_ENABLE_ALL)
    return OptimizationLevel::All;
  fail(ORT_INVALID_ARGUMENT, "{} is no optimization level", level);
}

void add_config_entry(TextMap& config, const std::string& key, const std::string& value) {
  if (key.empty()) fail(ORT_INVALID_ARGUMENT, "the key is empty");
  config[key] = value;
}

void add_once(std::map<std::string, Tensor>& tensors, const std::string& name, Tensor tensor) {
  if (!tensors.emplace(name, std::move(tensor)).second) fail(ORT_INVALID_ARGUMENT, "'{}' has been added already", name);
}

void add_config_entries(OrtApi& api) {
  ENTRY(AddSessionConfigEntry) = [](Options& options, const std::string& key, const std::string& value) {
    add_config_entry(options.config, key, value);
  };
  ENTRY(HasSessionConfigEntry) = [](const Options& options, const std::string& key, int& out) {
    out = options.config.contains(key);
  };
  ENTRY(GetSessionConfigEntry) = [](const Options& options, const std::string& key, char* value, size_t& size) {
    if (!options.config.contains(key)) fail(ORT_INVALID_ARGUMENT, "there is no config entry '{}'", key);
    copy_out(options.entry(key), value, size);
  };
  ENTRY(GetSessionOptionsConfigEntries) = [](const Options& options, OrtKeyValuePairs*& out) {
    out = new OrtKeyValuePairs(options.config);
  };
}

void add_weight_entries(OrtApi& api) {
  // The caller keeps this one alive for the session's life, but may free the external ones once it has loaded.
  ENTRY(AddInitializer) = [](Options& options, const std::string& name, const OrtValue& value) {
    add_once(options.engine.initializers, name, value.value.tensor());
  };
  ENTRY(AddExternalInitializers) = [](Options& options, const char* const* names, const OrtValue* const* values,
                                      size_t count) {
    const auto tensors = pointers_of(values, count, "values");
    size_t index = 0;
    for (const char* name : pointers_of(names, count, "names"))
      add_once(options.engine.initializers, name, tensors[index++]->value.tensor().clone());
  };
  ENTRY(AddExternalInitializersFromFilesInMemory) = [](Options& options, const ORTCHAR_T* const* names,
                                                       char* const* buffers, const size_t* sizes, size_t count) {
    const auto locations = pointers_of(names, count, "names");
    const auto bytes = pointers_of(buffers, count, "buffers");
    const auto lengths = array_of(sizes, count, "lengths");
    for (size_t i = 0; i < count; ++i) {
      add_once(options.engine.external_files, std::filesystem::path(locations[i]).string(),
               Tensor::view(ElementType::UInt8, {static_cast<int64_t>(lengths[i])}, bytes[i]));
    }
  };
}

void add_run_option_entries(OrtApi& api) {
  ENTRY(CreateRunOptions) = [](OrtRunOptions*& out) { out = new OrtRunOptions; };
  RELEASE_ENTRY(RunOptions);
  ENTRY(RunOptionsSetRunLogVerbosityLevel) = [](OrtRunOptions& options, int level) { options.log_verbosity = level; };
  ENTRY(RunOptionsGetRunLogVerbosityLevel) = [](const OrtRunOptions& options, int& out) {
    out = options.log_verbosity;
  };
  ENTRY(RunOptionsSetRunLogSeverityLevel) = [](OrtRunOptions& options, int level) { options.log_level = level; };
  ENTRY(RunOptionsGetRunLogSeverityLevel) = [](const OrtRunOptions& options, int& out) { out = options.log_level; };
  ENTRY(RunOptionsSetRunTag) = [](OrtRunOptions& options, const char* tag) { options.tag = tag != nullptr ? tag : ""; };
  ENTRY(RunOptionsGetRunTag) = [](const OrtRunOptions& options, const char*& out) { out = options.tag.c_str(); };
  ENTRY(RunOptionsSetTerminate) = [](OrtRunOptions& options) { options.terminate.set(true); };
  ENTRY(RunOptionsUnsetTerminate) = [](OrtRunOptions& options) { options.terminate.set(false); };
  ENTRY(AddRunConfigEntry) = [](OrtRunOptions& options, const std::string& key, const std::string& value) {
    add_config_entry(options.config, key, value);
  };
  ENTRY(GetRunConfigEntry) = [](const OrtRunOptions& options, const std::string& key) {
    const auto found = options.config.find(key);
    return found != options.config.end() ? found->second.c_str() : nullptr;
  };
}

}  // namespace

void add_option_entries(OrtApi& api) {
  add_config_entries(api);
  add_weight_entries(api);
  add_run_option_entries(api);

  ENTRY(CreateSessionOptions) = [](Options*& out) { out = new Options; };
  ENTRY(CloneSessionOptions) = [](const Options& options, Options*& out) { out = new Options(options); };
  RELEASE_ENTRY(SessionOptions);

  ENTRY(SetSessionGraphOptimizationLevel) = [](Options& options, int level) {
    options.engine.optimization = engine_level(level);
  };
  ENTRY(SetOptimizedModelFilePath) = [](Options& options, const std::filesystem::path& path) {
    options.optimized_model = path;
  };
  ENTRY(SetIntraOpNumThreads) = [](Options& options, int count) {
    options.engine.intra_op_threads = std::max(count, 0);
  };
  ENTRY(SetInterOpNumThreads) = [](Options& options, int count) {
    options.engine.inter_op_threads = std::max(count, 0);
  };
  ENTRY(DisablePerSessionThreads) = [](Options& options) { options.uses_global_threads = true; };
  ENTRY(SetSessionExecutionMode) = [](Options& options, int mode) {
    if (mode != ORT_SEQUENTIAL && mode != ORT_PARALLEL) fail(ORT_INVALID_ARGUMENT, "{} is no execution mode", mode);
    options.runs_nodes_in_parallel = mode == ORT_PARALLEL;
  };
  ENTRY(EnableCpuMemArena) = [](Options& options) { options.engine.use_arena = true; };
  ENTRY(DisableCpuMemArena) = [](Options& options) { options.engine.use_arena = false; };
  ENTRY(EnableProfiling) = [](Options& options, const std::filesystem::path& prefix) {
    options.profile_prefix = prefix;
  };
  ENTRY(DisableProfiling) = [](Options& options) { options.profile_prefix.reset(); };
  ENTRY(SessionOptionsSetLoadCancellationFlag) = [](Options& options, bool cancel) { options.load_stop->set(cancel); };
  ENTRY(AddFreeDimensionOverride) = [](Options& options, const std::string& denotation, int64_t size) {
    if (!denotation.empty()) options.sizes_by_denotation[denotation] = size;
  };
  ENTRY(AddFreeDimensionOverrideByName) = [](Options& options, const std::string& name, int64_t size) {
    if (!name.empty()) options.sizes_by_name[name] = size;
  };

  ENTRY(SetSessionLogId) = [](Options& options, const std::string& id) { options.log_id = id; };
  ENTRY(SetSessionLogSeverityLevel) = [](Options& options, int level) { options.log_level = level; };
  ENTRY(SetUserLoggingFunction) = [](Options& options, OrtLoggingFunction function, void* parameter) {
    options.log_function = function;
    options.log_parameter = parameter;
  };

  // These have nothing to change: no plan depends on shapes, every result is deterministic, and there is one verbosity.
  ENTRY(EnableMemPattern) = [](Options&) {};
  ENTRY(DisableMemPattern) = [](Options&) {};
  ENTRY(SetDeterministicCompute) = [](Options&, bool) {};
  ENTRY(SetSessionLogVerbosityLevel) = [](Options&, int) {};
}

}  // namespace whimbrel::ort
