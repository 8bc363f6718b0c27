#include "onnxruntime_api/objects/session.h"

#include <fstream>

#include "onnxruntime_api/objects/custom_operators.h"
#include "whimbrel/error.h"
#include "whimbrel/version.h"

namespace whimbrel::ort {
namespace {

namespace fs = std::filesystem;

Session open_source(const OrtSession::Source& source, const SessionOptions& options) {
  if (const auto* path = std::get_if<fs::path>(&source)) return Session(*path, options);
  return Session::from_bytes(std::get<std::span<const std::byte>>(source), options);
}

// The engine has one code for a model that cannot be used, and ONNX Runtime one for each step that can fail.
OrtErrorCode code_for_invalid(const OrtSession::Source& source) {
  std::error_code ignored;
  if (const auto* path = std::get_if<fs::path>(&source); path != nullptr && !fs::exists(*path, ignored))
    return ORT_NO_SUCHFILE;
  try {
    open_source(source, {.load_mode = LoadMode::MetadataOnly, .compute_sha256 = false});
    return ORT_INVALID_GRAPH;
  } catch (const Error&) {
    return ORT_INVALID_PROTOBUF;
  }
}

void write_optimized_model(const OrtSession::Source& source, const OrtSessionOptions& options) {
  const fs::path& target = options.optimized_model;
  if (target.extension() == ".ort" || options.entry("session.save_model_format") == "ORT")
    fail(ORT_INVALID_ARGUMENT, "the optimized model is written as ONNX, and not in ONNX Runtime's own format (.ort)");
  if (!options.engine.initializers.empty() || !options.engine.external_files.empty())
    fail(ORT_INVALID_ARGUMENT, "the optimized model cannot be written with weights that come from memory");
  const SaveOptions saving{
      .external_data = !options.entry("session.optimized_model_external_initializers_file_name").empty(),
      .optimize = options.engine.optimization != OptimizationLevel::None};
  if (const auto* path = std::get_if<fs::path>(&source)) {
    save_model(*path, target, saving);
    return;
  }
  // save_model reads files alone.
  const auto bytes = std::get<std::span<const std::byte>>(source);
  const fs::path scratch = fs::path(target) += ".source";
  const std::unique_ptr<const fs::path, void (*)(const fs::path*)> remover(&scratch, [](const fs::path* path) {
    std::error_code ignored;
    fs::remove(*path, ignored);
  });
  if (!std::ofstream(scratch, std::ios::binary)
           .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes))
           .flush())
    fail(ORT_FAIL, "{} cannot be written", target.string());
  save_model(scratch, target, saving);
}

Session load(const OrtEnv::Settings& environment, const OrtSession::Source& source, const OrtSessionOptions& options,
             const OrtLogger& logger) {
  SessionOptions settings = engine_options(environment, options);
  settings.custom_operators = custom_operators(options, logger);
  try {
    Session session = open_source(source, settings);
    session.expect_supported();
    if (!options.optimized_model.empty()) write_optimized_model(source, options);
    logger.log(ORT_LOGGING_LEVEL_INFO, "CreateSession",
               fmt::format("Whimbrel {} has loaded '{}' on {}, in {}, with {} threads", version(),
                           session.metadata().graph_name, settings.provider, to_string(settings.precision),
                           session.intra_op_threads()));
    return session;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Cancelled) throw Failure(ORT_MODEL_LOAD_CANCELED, error.what());
    if (error.code() == ErrorCode::InvalidModel) throw Failure(code_for_invalid(source), error.what());
    throw;
  }
}

std::vector<ValueInfo> with_sizes(std::vector<ValueInfo> values, const std::map<std::string, int64_t>& by_name,
                                  const std::map<std::string, int64_t>& by_denotation) {
  for (ValueInfo& value : values) {
    if (!value.shape) continue;
    for (Dimension& dimension : *value.shape) {
      if (dimension.size >= 0) continue;
      if (by_name.contains(dimension.name)) dimension = {by_name.at(dimension.name)};
      if (by_denotation.contains(dimension.denotation)) dimension = {by_denotation.at(dimension.denotation)};
    }
  }
  return values;
}

std::shared_ptr<const OrtSession::Signature> signature_of(const Session& session, const OrtSessionOptions& options) {
  // A size for an input's dimension also goes to the outputs' dimensions of the same name.
  std::map<std::string, int64_t> by_name = options.sizes_by_name;
  for (const ValueInfo& input : session.inputs()) {
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>())) {
      if (!dimension.name.empty() && options.sizes_by_denotation.contains(dimension.denotation))
        by_name.emplace(dimension.name, options.sizes_by_denotation.at(dimension.denotation));
    }
  }
  const auto sized = [&](const auto& values) { return with_sizes(values, by_name, options.sizes_by_denotation); };
  OrtSession::Signature signature{sized(session.inputs()), sized(session.overridable_initializers()),
                                  sized(session.outputs())};
  for (const ValueInfo& output : signature.outputs) signature.output_names.insert(output.name);
  return std::make_shared<const OrtSession::Signature>(std::move(signature));
}

}  // namespace
}  // namespace whimbrel::ort

OrtSession::OrtSession(const OrtEnv& environment, const Source& source, const OrtSessionOptions* options)
    : OrtSession(environment.settings(), source, options != nullptr ? *options : OrtSessionOptions()) {}

OrtSession::OrtSession(const OrtEnv::Settings& environment, const Source& source, const OrtSessionOptions& options)
    : logger(whimbrel::ort::logger_for(environment, options)),
      engine(whimbrel::ort::load(environment, source, options, logger)),
      signature(whimbrel::ort::signature_of(engine, options)) {
  if (options.profile_prefix) profile = std::make_shared<whimbrel::ort::Profile>(*options.profile_prefix);
}

void OrtSession::expect_output(const std::string& name) const {
  if (signature->output_names.contains(name)) return;
  std::string list;
  for (const auto& output : signature->outputs) list += fmt::format("{}'{}'", list.empty() ? "" : ", ", output.name);
  whimbrel::ort::fail(ORT_INVALID_ARGUMENT, "unknown output '{}'; the model's outputs are [{}]", name, list);
}

template <class Run>
void OrtSession::observe(const OrtRunOptions* options, const Run& run) const {
  whimbrel::RunOptions settings;
  if (options != nullptr) settings.stop_token = options->terminate.token();
  if (const int level = options != nullptr && options->log_level >= 0 ? options->log_level : logger.level;
      level == ORT_LOGGING_LEVEL_VERBOSE) {
    OrtLogger verbose = logger;
    verbose.level = ORT_LOGGING_LEVEL_VERBOSE;
    verbose.log(ORT_LOGGING_LEVEL_VERBOSE, "Run",
                fmt::format("run '{}' starts", options != nullptr ? options->tag : ""));
  }
  if (!profile || profile->has_ended()) return run(settings);
  whimbrel::EventLog events;
  settings.events = &events;
  const auto start = whimbrel::ort::Profile::Clock::now();
  run(settings);
  profile->record(start, events);
}

std::vector<whimbrel::Value> OrtSession::run(const whimbrel::Inputs& given, const std::vector<std::string>& names,
                                             const OrtRunOptions* options) const {
  std::vector<whimbrel::Value> results;
  observe(options, [&](const whimbrel::RunOptions& settings) { results = engine.run(given, names, settings); });
  return results;
}

void OrtSession::run(whimbrel::Binding& binding, const OrtRunOptions* options) const {
  for (const std::string& name : binding.output_names()) expect_output(name);
  observe(options, [&](const whimbrel::RunOptions& settings) { engine.run_bound(binding, settings); });
}
