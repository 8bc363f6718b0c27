#include "onnxruntime_api/objects/environment.h"

#include <algorithm>
#include <cstdio>

#include "support/text.h"

void OrtLogger::log(OrtLoggingLevel severity, const std::string& place, const std::string& message) const {
  if (severity < level) return;
  if (function != nullptr) return function(parameter, severity, "whimbrel", id.c_str(), place.c_str(), message.c_str());
  const char letter = "VIWEF"[std::clamp<int>(severity, ORT_LOGGING_LEVEL_VERBOSE, ORT_LOGGING_LEVEL_FATAL)];
  const std::string line = whimbrel::printable(fmt::format("[{}:whimbrel:{}, {}] {}", letter, id, place, message));
  std::fprintf(stderr, "%s\n", line.c_str());
}

// Never destroyed, as programs release theirs from their own static destructors.
OrtEnv& OrtEnv::instance() {
  static auto& environment = *new OrtEnv;
  return environment;
}

OrtEnv& OrtEnv::acquire(Settings settings) {
  OrtEnv& self = instance();
  const std::lock_guard lock(self.mutex_);
  if (self.references_++ == 0) self.settings_ = std::move(settings);
  return self;
}

void OrtEnv::release() {
  OrtEnv& self = instance();
  const std::lock_guard lock(self.mutex_);
  self.references_ = std::max(self.references_ - 1, 0);
}

OrtEnv::Settings OrtEnv::settings() const {
  const std::lock_guard lock(mutex_);
  return settings_;
}

void OrtKeyValuePairs::list() {
  keys.clear();
  values.clear();
  for (const auto& [key, value] : entries) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
}
