// Statuses, the environment, logging, and lists of keys and values.
#include "onnxruntime_api/objects/environment.h"

#include "onnxruntime_api/entries/entry.h"

namespace whimbrel::ort {
namespace {

OrtLoggingLevel checked_level(int level) {
  if (level < ORT_LOGGING_LEVEL_VERBOSE || level > ORT_LOGGING_LEVEL_FATAL)
    fail(ORT_INVALID_ARGUMENT, "the log severity is {}, but must be from 0 to 4", level);
  return static_cast<OrtLoggingLevel>(level);
}

OrtEnv* create_environment(int level, const char* id, OrtLoggingFunction function, void* parameter,
                           const OrtThreadingOptions* threads) {
  OrtEnv::Settings settings{{checked_level(level), id != nullptr ? id : "", function, parameter}};
  if (threads != nullptr) settings.global_threads = *threads;
  return &OrtEnv::acquire(std::move(settings));
}

void add_status_entries(OrtApi& api) {
  ENTRY(CreateStatus) = [](int code, const char* message) {
    return make_status(code >= ORT_OK && code <= ORT_NOT_FOUND ? static_cast<OrtErrorCode>(code) : ORT_FAIL, message);
  };
  ENTRY(GetErrorCode) = [](const OrtStatus& status) { return status.code; };
  ENTRY(GetErrorMessage) = [](const OrtStatus* status) { return status != nullptr ? status->message.c_str() : ""; };
  api.ReleaseStatus = release_status;
}

void add_threading_entries(OrtApi& api) {
  ENTRY(CreateThreadingOptions) = [](OrtThreadingOptions*& out) { out = new OrtThreadingOptions; };
  RELEASE_ENTRY(ThreadingOptions);
  ENTRY(SetGlobalIntraOpNumThreads) = [](OrtThreadingOptions& options, int count) { options.intra_op_threads = count; };
  ENTRY(SetGlobalInterOpNumThreads) = [](OrtThreadingOptions& options, int count) { options.inter_op_threads = count; };
  ENTRY(SetGlobalDenormalAsZero) = [](OrtThreadingOptions& options) { options.flush_denormals = true; };
  // The engine's workers spin only briefly, whatever is asked.
  ENTRY(SetGlobalSpinControl) = [](OrtThreadingOptions&, int allowed) {
    if (allowed != 0 && allowed != 1) fail(ORT_INVALID_ARGUMENT, "the value is {}, but must be 0 or 1", allowed);
  };
}

void add_pair_entries(OrtApi& api) {
  ENTRY(CreateKeyValuePairs) = [](OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs; };
  RELEASE_ENTRY(KeyValuePairs);
  ENTRY(AddKeyValuePair) = [](OrtKeyValuePairs& pairs, const std::string& key, const std::string& value) {
    if (!key.empty()) pairs.entries[key] = value;
    pairs.list();
  };
  ENTRY(RemoveKeyValuePair) = [](OrtKeyValuePairs& pairs, const std::string& key) {
    pairs.entries.erase(key);
    pairs.list();
  };
  ENTRY(GetKeyValue) = [](const OrtKeyValuePairs& pairs, const std::string& key) {
    const auto found = pairs.entries.find(key);
    return found != pairs.entries.end() ? found->second.c_str() : nullptr;
  };
  ENTRY(GetKeyValuePairs) = [](const OrtKeyValuePairs& pairs, const char* const*& keys, const char* const*& values,
                               size_t& count) {
    keys = pairs.keys.data();
    values = pairs.values.data();
    count = pairs.keys.size();
  };
}

}  // namespace

void add_environment_entries(OrtApi& api) {
  add_status_entries(api);
  add_threading_entries(api);
  add_pair_entries(api);

  ENTRY(CreateEnv) = [](int level, const char* id, OrtEnv*& out) {
    out = create_environment(level, id, nullptr, nullptr, nullptr);
  };
  ENTRY(CreateEnvWithCustomLogger) = [](OrtLoggingFunction function, void* parameter, int level, const char* id,
                                        OrtEnv*& out) {
    out = create_environment(level, id, function, parameter, nullptr);
  };
  ENTRY(CreateEnvWithGlobalThreadPools) = [](int level, const char* id, const OrtThreadingOptions& threads,
                                             OrtEnv*& out) {
    out = create_environment(level, id, nullptr, nullptr, &threads);
  };
  ENTRY(CreateEnvWithCustomLoggerAndGlobalThreadPools) =
      [](OrtLoggingFunction function, void* parameter, int level, const char* id, const OrtThreadingOptions& threads,
         OrtEnv*& out) { out = create_environment(level, id, function, parameter, &threads); };
  ENTRY(CreateEnvWithOptions) = [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out = create_environment(options.logging_severity_level, options.log_id, options.custom_logging_function,
                             options.custom_logging_param, options.threading_options);
  };
  ENTRY(ReleaseEnv) = [](OrtEnv&) { OrtEnv::release(); };
  ENTRY(UpdateEnvWithCustomLogLevel) = [](OrtEnv& environment, int level) {
    environment.change([&](OrtEnv::Settings& settings) { settings.logger.level = checked_level(level); });
  };
  // These three steer ONNX Runtime's telemetry. Whimbrel has none.
  ENTRY(EnableTelemetryEvents) = [](const OrtEnv&) {};
  ENTRY(DisableTelemetryEvents) = [](const OrtEnv&) {};
  ENTRY(SetLanguageProjection) = [](const OrtEnv&, int /*language*/) {};

  ENTRY(Logger_GetLoggingSeverityLevel) = [](const OrtLogger& logger, OrtLoggingLevel& out) { out = logger.level; };
  ENTRY(Logger_LogMessage) = [](const OrtLogger& logger, int level, const std::string& message,
                                const std::filesystem::path& file, int line, const std::string& function) {
    logger.log(checked_level(level), fmt::format("{}:{} {}", file.filename().string(), line, function), message);
  };
}

}  // namespace whimbrel::ort
