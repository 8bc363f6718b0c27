#include "server/config/settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "server/runtime/refusal.h"

namespace whimbrel::server {
namespace {

constexpr double kDay = 86400;

double number_in(const std::string& text, std::string_view key) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || std::isnan(number)) reject("{} needs a number, not '{}'", key, text);
  return number;
}

}  // namespace

std::string Setting::flag() const {
  std::string flag = fmt::format("--{}", key);
  std::replace(flag.begin(), flag.end(), '_', '-');
  return flag;
}

std::string Setting::form() const {
  if (const auto* whole = std::get_if<int64_t*>(&target)) return fmt::format("[{}]", **whole);
  if (const auto* real = std::get_if<double*>(&target)) return fmt::format("[{}]", **real);
  if (std::holds_alternative<std::map<std::string, std::string>*>(target)) return "NAME=TEXT";
  if (std::holds_alternative<std::vector<std::string>*>(target)) return "NAME";
  const auto* string = std::get_if<std::string*>(&target);
  return string == nullptr ? "NAME=NUMBER" : (*string)->empty() ? "TEXT" : fmt::format("[{}]", **string);
}

void Setting::set_number(double number) const {
  if (!(number >= least && number <= most)) reject("{} is {}, but must be from {} to {}", key, number, least, most);
  if (const auto* real = std::get_if<double*>(&target)) {
    **real = number;
  } else {
    if (number != std::floor(number)) reject("{} is {}, but must be a whole number", key, number);
    *std::get<int64_t*>(target) = static_cast<int64_t>(number);
  }
}

void Setting::set_from_flag(const std::string& text) const {
  if (const auto* string = std::get_if<std::string*>(&target)) {
    // An unset shell variable must not turn a token or a digest off.
    if (text.empty()) reject("{} is empty", key);
    **string = text;
  } else if (const auto* table = std::get_if<std::map<std::string, double>*>(&target)) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) reject("{} needs NAME=NUMBER, not '{}'", key, text);
    (**table)[text.substr(0, equals)] = number_in(text.substr(equals + 1), key);
  } else if (const auto* texts = std::get_if<std::map<std::string, std::string>*>(&target)) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) reject("{} needs NAME=TEXT, not '{}'", key, text);
    (**texts)[text.substr(0, equals)] = text.substr(equals + 1);
  } else if (const auto* names = std::get_if<std::vector<std::string>*>(&target)) {
    (*names)->push_back(text);
  } else {
    set_number(number_in(text, key));
  }
}

std::vector<Setting> settings_of(ModelSettings& model) {
  return {
      {"provider", &model.provider, "The execution provider"},
      {"device", &model.device, "The provider's device", 0, 1024},
      {"sha256", &model.sha256, "Refuse a model with another digest"},
      {"external_sha256", &model.external_sha256, "The same for a file of external data, by its location"},
      {"strict", &model.strict, "Use the limits for untrusted files"},
      {"precision", &model.precision, "Of products and convolutions: fp32, bf16, int8, or on Vulkan fp16"},
      {"float_nodes", &model.float_nodes, "Keep a node in float32 at any precision"},
      {"skip_padding", &model.skip_padding, "Leave out the positions that an attention mask rules out"},
      {"per_row_quantization", &model.per_row_quantization, "Keep a quantized model's rows independent in a batch"},
      {"keep_versions", &model.keep_versions, "How many of the newest versions are served", 1, 1024},
      {"text", &model.text, "Serve VERSION/model.onnx as a text model too, with the tokenizer.json beside it"},
      {"onnx_file", &model.onnx_file, "Which of a text model's ONNX files"},
      {"pooling", &model.pooling, "cls, mean, max or lasttoken, in place of a text model's own"},
      {"max_length", &model.max_length, "The tokens at which a text is cut; 0 is the model's own limit", 0, 1e9},
      {"instances", &model.instances, "Instances in the pool, which share their weights", 1, 256},
      {"threads", &model.threads, "Threads of an instance; 0 divides the cores", 0, 1024},
      {"concurrency", &model.concurrency, "Unbatched requests that an instance runs at once; 0 is half its threads", 0,
       1024},
      {"queue_capacity", &model.queue_capacity, "Requests that may wait", 1, 1e9},
      {"priority_levels", &model.priority_levels, "A request's priority above this counts as none; 0 takes any"},
      {"default_priority_level", &model.default_priority_level, "Of a request that has none; 0 is behind all others"},
      {"max_batch_rows", &model.max_batch_rows, "Join requests into batches of up to so many rows; 0 is off", 0, 1e9},
      {"max_batch_tokens", &model.max_batch_tokens, "A batch's rows times its longest row", 1},
      {"max_wait_ms", &model.max_wait_ms, "How long a batch that is not full waits", 0, 1000 * kDay},
      {"max_padding", &model.max_padding, "The share that padding may add to a batch"},
      {"pad", &model.pad, "Fill this input with this number, and pad even where the graph does not prove it right"},
  };
}

std::vector<Setting> settings_of(ServeOptions& options) {
  std::vector<Setting> settings{
      {"model_repository", &options.model_repository,
       "A folder of NAME.onnx, NAME/VERSION/model.onnx or text models' folders"},
      {"name", &options.name, "The name of a single model, in place of its file's stem"},
      {"config", &options.config, "A TOML file with each model's settings"},
      {"poll_seconds", &options.poll_seconds, "How often to look for changed files; 0 is never", 0, kDay},
      {"allow_model_control", &options.allow_model_control, "Let clients load and unload the repository's models"},
      {"host", &options.host, "The address to listen on"},
      {"http_port", &options.http_port, "0 takes a free port", 0, 65535},
      {"grpc_port", &options.grpc_port, "0 takes a free port", 0, 65535},
      {"no_grpc", &options.no_grpc, "Serve HTTP only"},
      {"http_threads", &options.http_threads, "Threads that read and write HTTP; 0 is one for 8 cores", 0, 256},
      {"tls_cert", &options.tls_cert, "A PEM file with the certificate chain"},
      {"tls_key", &options.tls_key, "A PEM file with the private key"},
      {"token_file", &options.token_file, "A file with the bearer token, in place of WHIMBREL_TOKEN"},
      {"max_body_bytes", &options.max_body_bytes, "A request's body, also after decompression", 1, INT32_MAX},
      {"max_header_bytes", &options.max_header_bytes, "A request's headers", 1024, 65535},
      {"max_buffered_bytes", &options.max_buffered_bytes, "The bodies, inputs and replies of all requests", 1},
      {"max_connections", &options.max_connections, "Open connections on each port", 1, 1e6},
      {"idle_seconds", &options.idle_seconds, "How long a client may be silent", 0.1, kDay},
      {"drain_delay_seconds", &options.drain_delay_seconds, "How long to go on serving after SIGTERM", 0, kDay},
      {"drain_seconds", &options.drain_seconds, "How long to wait then for the requests under way", 0, kDay},
      {"log_requests", &options.log_requests, "Log each inference"},
  };
  for (const Setting& setting : settings_of(options.defaults)) settings.push_back(setting);
  return settings;
}

}  // namespace whimbrel::server
