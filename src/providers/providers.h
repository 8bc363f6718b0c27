// The session's way to the providers. Nothing here opens a library unless the options name its provider.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "exec/provider.h"
#include "providers/delegate.h"
#include "whimbrel/options.h"

namespace whimbrel {

// Gives the provider its full name, and refuses one that does not exist or options that do not go with it.
void settle_provider(SessionOptions& options);

// It looks for each provider's library and device.
std::vector<std::string> find_providers();

// These take settled options, and give null for a provider of another kind.
std::shared_ptr<Device> open_device(const SessionOptions& options);
std::unique_ptr<Placer> make_placer(const SessionOptions& options);
std::unique_ptr<Delegate> open_delegate(const SessionOptions& options);

// Those of the options, and those whose operators the provider has no kernels for.
std::vector<std::string> passes_left_out(const SessionOptions& options);

}  // namespace whimbrel
