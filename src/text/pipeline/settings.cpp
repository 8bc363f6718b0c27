#include "text/pipeline/settings.h"

#include <algorithm>

#include "text/json_file.h"
#include "text/pipeline/safetensors.h"

namespace whimbrel::text {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kUsualLength = 512;
constexpr int64_t kUnknown = INT64_MAX;

// Its errors name the file. One that is absent counts as {}, unless it is needed.
template <class Read>
void with_json(const fs::path& file, const Read& read, bool is_needed = false) {
  std::error_code ignored;
  concerning(file.string(),
             [&] { read(is_needed || fs::exists(file, ignored) ? parse_json(read_file(file)) : Json::object()); });
}

// transformers writes 1e30 or -1 for no limit.
int64_t limit_at(const Json& json, std::string_view key) {
  const Json* const value = find(json, key);
  return value != nullptr && value->is_number() && *value >= 1 && *value < 1e9 ? value->get<int64_t>() : kUnknown;
}

void read_activation(const Json& json, std::string_view key, TextInfo& info) {
  const std::string name = text_at(json, key, "");
  if (name.empty()) return;
  if (!name.ends_with("Sigmoid") && !name.ends_with("Identity"))
    invalid("the activation '{}' is not supported for scores; Sigmoid and Identity are", name);
  info.uses_sigmoid = name.ends_with("Sigmoid");
}

// Returns how many positions the model has.
int64_t read_model_config(const Json& config, Settings& settings) {
  TextInfo& info = settings.info;
  if (const Json* architectures = find(config, "architectures")) {
    for (const Json& name : list_in(*architectures, "architectures"))
      info.is_classifier |= text_in(name, "architectures").ends_with("ForSequenceClassification");
  }
  if (const Json* labels = find(config, "id2label")) {
    for (size_t i = 0; i < object_in(*labels, "id2label").size(); ++i)
      info.labels.push_back(text_at(*labels, std::to_string(i), ""));
  }
  read_activation(config, "sbert_ce_default_activation_function", info);
  if (const Json* own = find(config, "sentence_transformers")) read_activation(*own, "activation_fn", info);
  const std::string type = text_at(config, "model_type", "");
  if (type.ends_with("roberta") || type == "camembert" || type == "mpnet") settings.first_position = 2;
  const int64_t positions = std::min(limit_at(config, "max_position_embeddings"), limit_at(config, "n_positions"));
  return positions == kUnknown ? kUnknown : positions - settings.first_position;
}

void read_prompts(const Json& config, TextInfo& info) {
  if (const Json* prompts = find(config, "prompts")) {
    for (const auto& [name, prompt] : object_in(*prompts, "prompts"))
      info.prompts[name] = prompt.is_null() ? "" : text_in(prompt, name);
  }
  info.default_prompt_name = text_at(config, "default_prompt_name", "");
  if (!info.default_prompt_name.empty() && !info.prompts.contains(info.default_prompt_name))
    invalid("its default_prompt_name, '{}', is none of its prompts", info.default_prompt_name);
}

void read_pooling(const Json& config, Settings& settings) {
  settings.pools_prompt = flag_at(config, "include_prompt", true);
  if (const Json* modes = find(config, "pooling_mode")) {
    for (const Json& mode : modes->is_array() ? *modes : Json::array({*modes}))
      settings.poolings.push_back(parse_pooling(text_in(mode, "pooling_mode")));
  } else {
    // Before version 6 each had a flag. They are in the order of Pooling.
    constexpr std::string_view kFlags[] = {"cls_token",           "max_tokens", "mean_tokens", "mean_sqrt_len_tokens",
                                           "weightedmean_tokens", "lasttoken"};
    for (size_t i = 0; i < std::size(kFlags); ++i) {
      if (flag_at(config, fmt::format("pooling_mode_{}", kFlags[i]), false))
        settings.poolings.push_back(static_cast<Pooling>(i));
    }
  }
  if (settings.poolings.empty()) invalid("it names no way to pool");
}

void expect_sentence_module(const Json& config) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (const std::string name = text_at(config, key, "sentence_embedding"); name != "sentence_embedding")
      invalid("its {} is '{}', but only modules on the sentence's embedding are supported", key, name);
  }
}

Transform read_dense_layer(const fs::path& module) {
  Shape shape;
  bool has_bias = false;
  std::string activation;
  with_json(
      module / "config.json",
      [&](const Json& config) {
        expect_sentence_module(config);
        if (flag_at(config, "use_residual", false)) invalid("'use_residual' is not supported");
        shape = {count_in(require(config, "out_features"), "out_features"),
                 count_in(require(config, "in_features"), "in_features")};
        if (element_count(shape) == 0) invalid("the layer has no features");
        has_bias = flag_at(config, "bias", true);
        activation = text_at(config, "activation_function", "Tanh");
      },
      true);
  return concerning((module / "model.safetensors").string(), [&] {
    if (std::error_code ignored; !fs::exists(module / "model.safetensors", ignored))
      invalid(
          "it is missing, and pytorch_model.bin cannot be read; save the model again with a recent "
          "sentence-transformers");
    const std::string file = read_file(module / "model.safetensors");
    std::vector<float> weights = read_safetensor(file, "linear.weight", shape);
    return dense_layer(std::move(weights),
                       has_bias ? read_safetensor(file, "linear.bias", {shape[0]}) : std::vector<float>(shape[0]),
                       activation);
  });
}

// Each as the last part of its class's name, and its folder.
std::vector<std::pair<std::string, fs::path>> list_modules(const fs::path& folder) {
  std::vector<std::pair<std::string, fs::path>> modules;
  with_json(folder / "modules.json", [&](const Json& list) {
    if (list.empty()) return;
    for (const Json& module : list_in(list, "modules")) {
      const std::string& type = text_at(module, "type");
      const std::string name = type.substr(type.rfind('.') + 1);
      const std::string path = text_at(module, "path", "");
      // The first is the ONNX file itself, whoever wrote its class.
      const bool is_known =
          modules.empty() ? name == "Transformer"
                          : type.starts_with("sentence_transformers.") &&
                                (modules.size() == 1 ? name == "Pooling" : name == "Dense" || name == "Normalize");
      if (!is_known) {
        invalid(
            "module {}, {}, is not supported; a model is a Transformer and a Pooling, then any of Dense and Normalize. "
            "Export all its modules into the ONNX file, with the output sentence_embedding, and remove this file",
            modules.size(), type);
      }
      if (path.find_first_of("/\\") != path.npos || path == "..")
        invalid("the path '{}' leads outside the model's folder", path);
      modules.emplace_back(name, folder / path);
    }
  });
  return modules;
}

void read_modules(const fs::path& folder, Settings& settings) {
  for (const auto& [name, path] : list_modules(folder)) {
    if (std::exchange(settings.info.normalizes, name == "Normalize"))
      settings.transforms.emplace_back([](std::vector<float>& vector) { normalize(vector); });
    if (name == "Pooling")
      with_json(
          path / "config.json", [&](const Json& json) { read_pooling(json, settings); }, true);
    if (name == "Dense") settings.transforms.push_back(read_dense_layer(path));
    if (name == "Normalize" && path != folder / "") with_json(path / "config.json", expect_sentence_module);
  }
}

}  // namespace

Settings::Settings(const fs::path& folder, const TextOptions& options) {
  info.uses_sigmoid = true;
  int64_t positions = kUnknown;
  int64_t tokenizer_limit = kUnknown;
  int64_t own_limit = kUnknown;
  with_json(folder / "config.json", [&](const Json& config) { positions = read_model_config(config, *this); });
  with_json(folder / "tokenizer_config.json", [&](const Json& config) {
    tokenizer_limit = limit_at(config, "model_max_length");
    if (text_at(config, "truncation_side", "") == "left") truncation = Truncation::Left;
  });
  with_json(folder / "sentence_bert_config.json", [&](const Json& config) {
    own_limit = limit_at(config, "max_seq_length");
    lowercases = flag_at(config, "do_lower_case", false);
  });
  with_json(folder / "config_sentence_transformers.json", [&](const Json& config) {
    read_prompts(config, info);
    read_activation(config, "activation_fn", info);
  });
  read_modules(folder, *this);

  if (!options.pooling.empty()) poolings = {parse_pooling(options.pooling)};
  if (options.max_length < 0 || options.max_length > positions)
    fail(ErrorCode::InvalidArgument, "max_length is {}, but must be from 0 to the model's {} positions",
         options.max_length, positions);
  info.max_length = options.max_length > 0  ? options.max_length
                    : own_limit != kUnknown ? own_limit
                                            : std::min(positions, tokenizer_limit);
  if (info.max_length == kUnknown) info.max_length = kUsualLength;
  if (info.max_length < 1) invalid("{}: the model has no positions", folder.string());
}

}  // namespace whimbrel::text
