#include "session/options.h"

#include <algorithm>

#include "base/cpu_info.h"
#include "base/platform/process.h"
#include "base/thread_pool.h"
#include "passes/passes.h"

namespace whimbrel {
namespace {

void expect_among(const std::string& name, const Strings& known, ErrorCode code, std::string_view what) {
  if (std::find(known.begin(), known.end(), name) != known.end()) return;
  std::string list;
  for (const std::string& option : known) list += (list.empty() ? "" : ", ") + option;
  fail(code, "{} '{}' is not available; there is {}", what, name, list);
}

}  // namespace

std::vector<std::string> available_providers() { return {"CPUExecutionProvider"}; }

std::vector<std::string> pass_names() { return optional_pass_names(); }

SessionOptions resolve(SessionOptions options) {
  expect_among(options.provider, available_providers(), ErrorCode::ProviderUnavailable, "provider");
  for (const std::string& name : options.disabled_passes)
    expect_among(name, pass_names(), ErrorCode::InvalidArgument, "pass");
  if (options.intra_op_threads < 0 || options.intra_op_threads > kMaxThreads) {
    fail(ErrorCode::InvalidArgument, "intra_op_threads is {}, but must be from 0 to {}", options.intra_op_threads,
         kMaxThreads);
  }
  if (options.intra_op_threads == 0) options.intra_op_threads = std::min(platform::usable_cores(), kMaxThreads);

  const Limits& limits = options.limits;
  for (const auto& [name, value] : {std::pair{"max_model_bytes", limits.max_model_bytes},
                                    {"max_nodes", limits.max_nodes},
                                    {"max_nesting", limits.max_nesting},
                                    {"max_rank", limits.max_rank},
                                    {"max_tensor_elements", limits.max_tensor_elements},
                                    {"max_live_bytes", limits.max_live_bytes},
                                    {"max_loop_iterations", limits.max_loop_iterations},
                                    {"max_steps", limits.max_steps}}) {
    if (value < 0) fail(ErrorCode::InvalidArgument, "the limit {} is {}, but cannot be negative", name, value);
  }
  cpu_level();  // A misspelt WHIMBREL_CPU fails here, and not inside some kernel.
  return options;
}

}  // namespace whimbrel
