#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/models/served_model.h"
#include "server/protocol/text_request.h"

namespace whimbrel::server {

/// Whether the route is one for that model.
bool serves(const ServedModel& model, TextRoute route);

/// Tokenizes on this thread, and returns without waiting for the model. `deliver` takes the reply's body before the
/// exchange is finished, on any thread.
void answer_text(std::shared_ptr<ServedModel> model, TextRequest request, std::shared_ptr<Exchange> exchange,
                 Workers& workers, std::function<void(std::string)> deliver);

}  // namespace whimbrel::server
