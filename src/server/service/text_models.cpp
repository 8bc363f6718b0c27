#include "server/service/text_models.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "server/models/text_call.h"
#include "whimbrel/version.h"

namespace whimbrel::server {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

// The newest version of each model that has the route.
ServedModels models_for(const Repository& repository, TextRoute route) {
  ServedModels models = repository.served();
  models.erase(std::unique(models.begin(), models.end(), [](auto& a, auto& b) { return a->name() == b->name(); }),
               models.end());
  std::erase_if(models, [&](const auto& model) { return !serves(*model, route); });
  return models;
}

std::string names_of(const ServedModels& models) {
  std::vector<std::string> names;
  for (const auto& model : models) names.push_back(fmt::format("'{}'", model->name()));
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

std::string_view kind_of(const ServedModel& model) {
  if (model.text() == nullptr) return "a model for tensors, without a tokenizer";
  return !model.text()->info().is_classifier ? "an embedder"
         : serves(model, TextRoute::Rerank)  ? "a reranker"
                                             : "a classifier";
}

Json openai_entry(const ServedModel& model) {
  return {{"id", model.name()}, {"object", "model"}, {"created", 0}, {"owned_by", "whimbrel"}};
}

Json model_type(const ServedModel& model) {
  const TextInfo& info = model.text()->info();
  if (!info.is_classifier)
    return {{"embedding", {{"pooling", info.pooling == "lasttoken" ? "last_token" : info.pooling}}}};
  Json labels;
  for (size_t i = 0; i < info.labels.size(); ++i) {
    labels["id2label"][std::to_string(i)] = info.labels[i];
    labels["label2id"][info.labels[i]] = i;
  }
  return {{serves(model, TextRoute::Rerank) ? "reranker" : "classifier", labels}};
}

}  // namespace

std::shared_ptr<ServedModel> find_text_model(const Repository& repository, const std::string& name, TextRoute route) {
  if (name.empty()) {
    const ServedModels models = models_for(repository, route);
    if (models.size() == 1) return models.front();
    if (!models.empty())
      refuse(Status::Unprocessable, "the request must name its 'model', which is one of {}", names_of(models));
    if (!repository.ready()) refuse(Status::Unavailable, "no model for this route is ready");
    refuse(Status::WrongKind, "no model of this server has this route");
  }
  std::shared_ptr<ServedModel> model;
  try {
    model = repository.find(name, "");
  } catch (const RequestError& refusal) {
    refuse(refusal.status(), "{}; the models for this route: {}", refusal.what(),
           names_of(models_for(repository, route)));
  }
  if (!serves(*model, route))
    refuse(Status::WrongKind, "model '{}' is {}, so it lacks this route", name, kind_of(*model));
  return model;
}

std::string openai_models(const Repository& repository) {
  Json list = Json::array();
  for (const auto& model : models_for(repository, TextRoute::Tokenize)) list.push_back(openai_entry(*model));
  return dump({{"object", "list"}, {"data", list}});
}

std::string openai_model(const ServedModel& model) { return dump(openai_entry(model)); }

std::string text_model_info(const ServedModel& model) {
  const TextInfo& info = model.text()->info();
  const ModelSettings& settings = model.source().settings;
  return dump({{"model_id", model.name()},
               {"served_model_name", model.name()},
               {"model_sha", nullptr},
               {"model_dtype", settings.precision == "fp32"   ? "float32"
                               : settings.precision == "fp16" ? "float16"
                               : settings.precision == "bf16" ? "bfloat16"
                                                              : "int8"},
               {"model_type", model_type(model)},
               {"max_concurrent_requests", settings.queue_capacity},
               {"max_input_length", info.max_length},
               {"max_batch_tokens", info.max_batch_tokens},
               {"max_batch_requests", nullptr},
               {"max_client_batch_size", kMaxTextInputs},
               {"auto_truncate", true},
               {"tokenization_workers", Service::worker_count()},
               {"version", version()},
               {"sha", nullptr},
               {"docker_label", nullptr}});
}

}  // namespace whimbrel::server
