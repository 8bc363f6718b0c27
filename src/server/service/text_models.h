// Which model a text route means, and what the text routes say of the models.
#pragma once

#include <memory>
#include <string>

#include "server/protocol/text_request.h"
#include "server/service/service.h"

namespace whimbrel::server {

/// An empty name stands for the one model that has the route. Throws a RequestError.
std::shared_ptr<ServedModel> find_text_model(const Repository& repository, const std::string& name, TextRoute route);

/// OpenAI's list of models, and one of its items.
std::string openai_models(const Repository& repository);
std::string openai_model(const ServedModel& model);
/// TEI's /info.
std::string text_model_info(const ServedModel& model);

}  // namespace whimbrel::server
