// The session's way to the providers.
#pragma once

#include <string>
#include <vector>

#include "providers/provider.h"

namespace whimbrel {

// By its name or its short name. Throws ProviderUnavailable if there is none.
const Provider& find_provider(std::string_view name);

// Gives the options their provider's full name, and refuses those that do not go with it.
void resolve_provider(SessionOptions& options);

// The names of those that this machine can run, the best first.
std::vector<std::string> usable_providers();

// The passes that the options disable, and those that their provider does not allow.
std::vector<std::string> passes_left_out(const SessionOptions& options);

}  // namespace whimbrel
