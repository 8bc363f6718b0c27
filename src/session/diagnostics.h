#pragma once

#include <optional>
#include <string>

#include "session/loading/loaded_model.h"

namespace whimbrel {

// The part of the diagnostics that changes.
struct SessionStatus {
  bool closed = false;
  size_t arena_bytes = 0;
  bool trimming_allowed = true;
  // The first run's nodes, once it has been captured.
  std::optional<EventLog> placement = std::nullopt;
  DeviceReport device = {};
};

// As JSON. The options have been resolved.
std::string describe_session(const ModelDescription& model, const SessionOptions& options, const SessionStatus& status);

}  // namespace whimbrel
