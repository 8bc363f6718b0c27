#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace whimbrel::server {

/// How one model is served. config/settings.cpp says what each field means.
struct ModelSettings {
  std::string provider = "CPUExecutionProvider";
  int64_t device = 0;
  std::string sha256;
  /// Where it is not empty, it stands for `sha256`.
  std::map<int64_t, std::string> sha256_by_version;
  std::map<std::string, std::string> external_sha256;
  bool strict = false;
  std::string precision = "fp32";
  std::vector<std::string> float_nodes;
  bool per_row_quantization = false;
  bool skip_padding = false;
  int64_t keep_versions = 1;
  bool text = false;
  std::string onnx_file;
  std::string pooling;
  int64_t max_length = 0;
  // Only a config.pbtxt sets these. Empty is any version.
  std::set<int64_t> only_versions;
  std::string file_name = "model.onnx";
  bool needs_gpu = false;
  /// It has a max_batch_size and no dynamic_batching, so requests are joined as far as the graph proves that right.
  bool batching_is_implied = false;

  int64_t instances = 1;
  int64_t threads = 0;
  int64_t concurrency = 0;
  int64_t queue_capacity = 256;
  int64_t priority_levels = 0;
  int64_t default_priority_level = 0;

  int64_t max_batch_rows = 0;
  int64_t max_batch_tokens = 4096;
  double max_wait_ms = 2;
  double max_padding = 0.1;
  std::map<std::string, double> pad;

  bool operator==(const ModelSettings&) const = default;
};

struct ServeOptions {
  /// One of these two is set.
  std::string model;
  std::string model_repository;
  std::string name;
  std::string config;
  ModelSettings defaults;
  double poll_seconds = 2;
  bool allow_model_control = false;

  std::string host = "127.0.0.1";
  int64_t http_port = 8000;
  int64_t grpc_port = 8001;
  bool no_grpc = false;
  int64_t http_threads = 0;
  std::string tls_cert;
  std::string tls_key;
  std::string token_file;

  int64_t max_body_bytes = int64_t{256} << 20;
  int64_t max_header_bytes = 16 << 10;
  int64_t max_buffered_bytes = int64_t{1} << 30;
  int64_t max_connections = 1024;
  double idle_seconds = 60;
  double drain_delay_seconds = 0;
  double drain_seconds = 25;
  bool log_requests = false;
};

}  // namespace whimbrel::server
