#include "session/options.h"

#include <algorithm>

#include "base/path.h"
#include "base/platform/cpu_info.h"
#include "base/platform/process.h"
#include "base/threads/thread_pool.h"
#include "passes/optimize.h"
#include "providers/registry/registry.h"

namespace whimbrel {
namespace {

void expect_among(const std::string& name, const Strings& known, ErrorCode code, std::string_view what) {
  if (std::find(known.begin(), known.end(), name) != known.end()) return;
  std::string list;
  for (const std::string& option : known) list += (list.empty() ? "" : ", ") + option;
  fail(code, "{} '{}' is not available; there is {}", what, name, list);
}

void resolve_threads(int& threads, std::string_view name, int automatic) {
  // Programs for ONNX Runtime pass -1 for automatic.
  if (threads < -1 || threads > kMaxThreads)
    fail(ErrorCode::InvalidArgument, "{} is {}, but must be from 0 to {}", name, threads, kMaxThreads);
  if (threads <= 0) threads = std::min(automatic, kMaxThreads);
}

void normalize_digest(std::string& digest, std::string_view name) {
  if (digest.size() != 64 || digest.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos) {
    fail(ErrorCode::InvalidArgument, "{} is '{}', but must be 64 hex digits", name, digest);
  }
  for (char& digit : digest) digit = static_cast<char>(std::tolower(digit));
}

}  // namespace

std::string_view to_string(Precision precision) {
  if (precision == Precision::Float16) return "fp16";
  return precision == Precision::BFloat16 ? "bf16" : precision == Precision::Int8 ? "int8" : "fp32";
}

Precision parse_precision(std::string_view name) {
  for (const Precision precision : {Precision::Float32, Precision::BFloat16, Precision::Int8, Precision::Float16}) {
    if (name == to_string(precision)) return precision;
  }
  fail(ErrorCode::InvalidArgument, "precision is '{}', but must be fp32, bf16, int8 or fp16", name);
}

std::vector<std::string> available_providers() { return usable_providers(); }

bool is_provider_available(std::string_view name) { return find_provider(name).is_usable(); }

std::vector<std::string> pass_names() { return optional_pass_names(); }

SessionOptions resolve(const SessionOptions& given) {
  // Checked first: with another header version, the other fields may lie at other offsets.
  if (given.header_version == nullptr || given.header_version != version()) {
    fail(ErrorCode::RuntimeUnavailable, "the caller was built for Whimbrel {}, but the library is version {}",
         given.header_version != nullptr ? given.header_version : "(none)", version());
  }
  SessionOptions options = given;
  options.stop_token = {};
  options.interrupted = nullptr;
  // The working directory may change.
  std::error_code ignored;
  if (!given.external_data_folder.empty())
    options.external_data_folder = std::filesystem::absolute(to_path(given.external_data_folder), ignored).string();
  resolve_provider(options);
  for (const std::string& name : options.disabled_passes)
    expect_among(name, pass_names(), ErrorCode::InvalidArgument, "pass");
  resolve_threads(options.intra_op_threads, "intra_op_threads",
                  options.intra_op_threads <= 0 ? platform::usable_cores() : 1);
  resolve_threads(options.inter_op_threads, "inter_op_threads", 1);
  if (!options.expected_sha256.empty()) normalize_digest(options.expected_sha256, "expected_sha256");
  for (auto& pin : options.expected_external_sha256)
    normalize_digest(pin.second, "a digest of expected_external_sha256");
  const bool is_pinned = !options.expected_sha256.empty() || !options.expected_external_sha256.empty();
  if (is_pinned && options.load_mode != LoadMode::MetadataOnly) options.load_mode = LoadMode::Copy;

  const Limits& limits = options.limits;
  for (const auto& [name, value] : {std::pair{"max_model_bytes", limits.max_model_bytes},
                                    {"max_nodes", limits.max_nodes},
                                    {"max_nesting", limits.max_nesting},
                                    {"max_rank", limits.max_rank},
                                    {"max_tensor_elements", limits.max_tensor_elements},
                                    {"max_live_bytes", limits.max_live_bytes},
                                    {"max_loop_iterations", limits.max_loop_iterations},
                                    {"max_steps", limits.max_steps},
                                    {"max_unpinned_bytes", limits.max_unpinned_bytes}}) {
    if (value < 0) fail(ErrorCode::InvalidArgument, "the limit {} is {}, but cannot be negative", name, value);
  }
  cpu_level();  // A misspelt WHIMBREL_CPU fails here, and not inside some kernel.
  return options;
}

}  // namespace whimbrel
