#pragma once

#include <charconv>
#include <cstdlib>
#include <map>
#include <string>

#include "base/fail.h"

namespace whimbrel {

// Reads a provider's options. Each can be taken once, so those that are left are unknown.
class ProviderOptions {
 public:
  explicit ProviderOptions(std::map<std::string, std::string> given) : rest_(std::move(given)) {}

  std::string text(const std::string& name, const std::string& fallback = {}) {
    auto entry = rest_.extract(name);
    return entry ? entry.mapped() : fallback;
  }

  int64_t number(const std::string& name, int64_t fallback, int64_t least, int64_t most) {
    if (!rest_.contains(name)) return fallback;
    const std::string given = text(name);
    int64_t value = 0;
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), value);
    if (error == std::errc() && end == given.data() + given.size() && value >= least && value <= most) return value;
    fail(ErrorCode::InvalidArgument, "provider option '{}' is '{}', but must be an integer from {} to {}", name, given,
         least, most);
  }

  bool flag(const std::string& name) { return number(name, 0, 0, 1) != 0; }

  // The file of the library to open: the option "library", or else the environment's variable, or else `usual`.
  std::string library(const char* variable, const char* usual) {
    const char* set = std::getenv(variable);
    return text("library", set != nullptr && *set != '\0' ? set : usual);
  }

  const std::map<std::string, std::string>& rest() const { return rest_; }

 private:
  std::map<std::string, std::string> rest_;
};

}  // namespace whimbrel
