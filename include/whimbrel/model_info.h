#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/limits.h"
#include "whimbrel/tensor.h"
#include "whimbrel/value_info.h"

namespace whimbrel {

struct ModelMetadata {
  std::int64_t ir_version = 0;
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::int64_t version = 0;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  /// By domain; the default domain is "".
  std::map<std::string, std::int64_t> opsets;
  std::map<std::string, std::string> custom;
};

struct ModelInfo {
  ModelMetadata metadata;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  /// Nodes by operator, counting subgraphs and inlined functions. Outside the default domain a key is "domain.Type".
  std::map<std::string, std::int64_t> operator_counts;
  /// Each operator that the engine lacks, such as "my.domain.Op (opset 1)".
  std::vector<std::string> unsupported;
  /// The model file and its external data together.
  std::int64_t file_bytes = 0;
  /// The elements of all initializers.
  std::int64_t parameters = 0;
  /// With InspectOptions::infer_shapes: each node output of the main graph, in the file's order.
  std::vector<ValueInfo> values;
};

/// What to pin: SessionOptions::expected_sha256 and expected_external_sha256.
struct ModelDigests {
  std::string sha256;
  std::map<std::string, std::string> external_sha256;
};

struct InspectOptions {
  bool infer_shapes = false;
  Limits limits = {};
};

/// Describes a model without preparing it to run.
WHIMBREL_API ModelInfo inspect_model(const std::filesystem::path& path, const InspectOptions& options = {});

/// Reads a file that holds one ONNX TensorProto (.pb). Throws InvalidArgument if it holds none.
WHIMBREL_API Tensor read_tensor_proto(const std::filesystem::path& path);

}  // namespace whimbrel
