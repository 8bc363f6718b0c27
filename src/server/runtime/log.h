#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

namespace whimbrel::server {

enum class Level { Info, Warning, Error };

struct LogField {
  std::string_view name;
  std::variant<std::string_view, int64_t> value;
};

/// Writes one line of JSON to standard error. Any threads may call it at once.
void log(Level level, std::string_view event, std::initializer_list<LogField> fields = {});

}  // namespace whimbrel::server
