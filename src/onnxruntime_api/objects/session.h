// A session of the engine, with what ONNX Runtime's interface keeps beside one.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "onnxruntime_api/objects/options.h"
#include "onnxruntime_api/objects/profile.h"
#include "whimbrel/binding.h"
#include "whimbrel/session.h"

// Copies are the same session, so a run in the background can outlive the caller's.
struct OrtSession {
  using Source = std::variant<std::filesystem::path, std::span<const std::byte>>;

  OrtSession(const OrtEnv& environment, const Source& source, const OrtSessionOptions* options);

  // The engine would also give a value between nodes, but ONNX Runtime does not.
  void expect_output(const std::string& name) const;
  // The options may be null.
  std::vector<whimbrel::Value> run(const whimbrel::Inputs& given, const std::vector<std::string>& names,
                                   const OrtRunOptions* options) const;
  void run(whimbrel::Binding& binding, const OrtRunOptions* options) const;

  // With the sizes that the options give to free dimensions.
  struct Signature {
    std::vector<whimbrel::ValueInfo> inputs;
    std::vector<whimbrel::ValueInfo> overridable;
    std::vector<whimbrel::ValueInfo> outputs;
    std::set<std::string> output_names = {};
  };

  OrtLogger logger;
  // Null unless profiling was asked for.
  std::shared_ptr<whimbrel::ort::Profile> profile;
  whimbrel::Session engine;
  std::shared_ptr<const Signature> signature;

 private:
  OrtSession(const OrtEnv::Settings& environment, const Source& source, const OrtSessionOptions& options);
  template <class Run>
  void observe(const OrtRunOptions* options, const Run& run) const;
};

struct OrtIoBinding {
  whimbrel::Binding binding;
};

struct OrtModelMetadata : whimbrel::ModelMetadata {};
