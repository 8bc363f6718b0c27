#pragma once

#include "server/models/repository.h"

// What the server says of itself and its models, as JSON. gRPC's messages have the same fields.
namespace whimbrel::server {

std::string server_metadata();

std::string model_metadata(const Repository& repository, std::string_view name, std::string_view version);
std::string model_configuration(const ServedModel& model);
std::string model_statistics(const ServedModels& models);
std::string pool_diagnostics(const ServedModels& models);
std::string repository_index(const Repository& repository, bool ready_only);

}  // namespace whimbrel::server
