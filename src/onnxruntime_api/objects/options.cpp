#include "onnxruntime_api/objects/options.h"

#include "onnxruntime_api/objects/variables.h"

std::string OrtSessionOptions::entry(std::string_view key) const {
  const auto found = config.find(key);
  return found != config.end() ? found->second : "";
}

namespace whimbrel::ort {
namespace {

// Most entries only tune ONNX Runtime's own workings. These change its results in a way that the engine lacks.
void expect_harmless_entries(const OrtSessionOptions& options) {
  for (const auto& [key, harmless] : {std::pair{"session.gqa_value_layout", "BNSH"}, {"mlas.qnbit.force_fp32", "0"}}) {
    if (const std::string value = options.entry(key); !value.empty() && value != harmless)
      fail(ORT_INVALID_ARGUMENT, "the config entry {}={} would change the results, and is not supported", key, value);
  }
}

}  // namespace

OrtLogger logger_for(const OrtEnv::Settings& environment, const OrtSessionOptions& options) {
  OrtLogger logger = environment.logger;
  if (options.log_level > ORT_LOGGING_LEVEL_FATAL || options.log_level < -1)
    fail(ORT_FAIL, "the session's log severity is {}, but must be from 0 to 4", options.log_level);
  if (options.log_level >= 0) logger.level = static_cast<OrtLoggingLevel>(options.log_level);
  if (!options.log_id.empty()) logger.id = options.log_id;
  if (options.log_function != nullptr) {
    logger.function = options.log_function;
    logger.parameter = options.log_parameter;
  }
  return logger;
}

SessionOptions engine_options(const OrtEnv::Settings& environment, const OrtSessionOptions& options) {
  expect_harmless_entries(options);
  SessionOptions engine = options.engine;
  engine.flush_denormals = options.entry("session.set_denormal_as_zero") == "1";
  engine.external_data_folder = options.entry("session.model_external_initializers_file_folder_path");
  if (options.uses_global_threads) {
    if (!environment.global_threads)
      fail(ORT_FAIL, "DisablePerSessionThreads needs an environment from CreateEnvWithGlobalThreadPools");
    engine.intra_op_threads = environment.global_threads->intra_op_threads;
    engine.inter_op_threads = environment.global_threads->inter_op_threads;
    engine.flush_denormals |= environment.global_threads->flush_denormals;
  }
  if (!options.runs_nodes_in_parallel) engine.inter_op_threads = 1;
  OrtAllocator* const shared = environment.shared_allocator;
  if (options.entry("session.use_env_allocators") == "1" && shared != nullptr && shared != &default_allocator())
    engine.allocator = engine_allocator(*shared);
  // No entry reports the digest.
  engine.compute_sha256 = false;
  engine.stop_token = options.load_stop->token();
  apply_variables(engine);
  return engine;
}

}  // namespace whimbrel::ort
