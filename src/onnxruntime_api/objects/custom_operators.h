// Runs operators that were written for ONNX Runtime as custom operators of the engine.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "onnxruntime_api/objects/options.h"
#include "onnxruntime_api/objects/value.h"
#include "whimbrel/custom_operator.h"

struct OrtKernelInfo {
  whimbrel::KernelNode node;
  std::string domain;
  std::string type;
  int since_version = 1;
  // For each of the node's inputs; None unless it is a constant.
  std::vector<OrtValue> constants;
  // Only the names and the types are known.
  std::vector<whimbrel::ValueInfo> outputs;
  OrtLogger logger;
  whimbrel::ort::TextMap config;
};

struct OrtKernelContext {
  const OrtKernelInfo& info;
  whimbrel::KernelCall& call;
  std::vector<OrtValue> inputs;
  // None until the kernel asks for them.
  std::vector<OrtValue> outputs;
  std::vector<whimbrel::ElementType> output_types;
};

namespace whimbrel::ort {

// Those of the options' domains that run on the CPU.
std::vector<CustomOperator> custom_operators(const OrtSessionOptions& options, const OrtLogger& logger);

// Opens a library and lets its RegisterCustomOps add to `options`. Returns its handle; it is never closed here.
void* register_library(OrtSessionOptions& options, const std::filesystem::path& path);
// The same for a function that the process has already.
void register_by_function(OrtSessionOptions& options, const std::string& name);

}  // namespace whimbrel::ort
