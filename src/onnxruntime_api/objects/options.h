// The options of sessions and of runs, as their callers set them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "onnxruntime_api/objects/environment.h"
#include "whimbrel/options.h"

namespace whimbrel::ort {

// A request to stop that any thread may make and take back.
class StopFlag {
 public:
  void set(bool stop) {
    const std::lock_guard lock(mutex_);
    if (stop) source_.request_stop();
    if (!stop && source_.stop_requested()) source_ = std::stop_source();
  }
  std::stop_token token() const {
    const std::lock_guard lock(mutex_);
    return source_.get_token();
  }

 private:
  mutable std::mutex mutex_;
  std::stop_source source_;
};

}  // namespace whimbrel::ort

struct OrtCustomOpDomain {
  std::string name;
  std::vector<const OrtCustomOp*> operators = {};
};

struct OrtSessionOptions {
  // Those that the engine takes as they are.
  whimbrel::SessionOptions engine;
  // ONNX Runtime prefers the provider that was appended first. Whimbrel uses that one alone.
  bool has_provider = false;
  bool runs_nodes_in_parallel = false;
  bool uses_global_threads = false;
  whimbrel::ort::TextMap config;
  std::filesystem::path optimized_model;
  std::optional<std::filesystem::path> profile_prefix;
  // Sizes for free dimensions.
  std::map<std::string, int64_t> sizes_by_name;
  std::map<std::string, int64_t> sizes_by_denotation;
  // The caller keeps them alive.
  std::vector<const OrtCustomOpDomain*> custom_domains;
  // What is left empty comes from the environment's logger.
  std::string log_id;
  int log_level = -1;
  OrtLoggingFunction log_function = nullptr;
  void* log_parameter = nullptr;
  std::shared_ptr<whimbrel::ort::StopFlag> load_stop = std::make_shared<whimbrel::ort::StopFlag>();

  // "" if there is none.
  std::string entry(std::string_view key) const;
};

struct OrtRunOptions {
  int log_verbosity = 0;
  int log_level = -1;
  std::string tag;
  whimbrel::ort::TextMap config;
  whimbrel::ort::StopFlag terminate;
};

namespace whimbrel::ort {

OrtLogger logger_for(const OrtEnv::Settings& environment, const OrtSessionOptions& options);

// All but the custom operators. The variables WHIMBREL_* have the last word.
SessionOptions engine_options(const OrtEnv::Settings& environment, const OrtSessionOptions& options);

}  // namespace whimbrel::ort
