#include "server/runtime/log.h"

#include <fmt/chrono.h>

#include <cstdio>

#include "server/runtime/text.h"

namespace whimbrel::server {

void log(Level level, std::string_view event, std::initializer_list<LogField> fields) {
  using namespace std::chrono;
  constexpr std::string_view kLevels[] = {"info", "warning", "error"};
  const int64_t now = duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
  std::string line =
      fmt::format(R"({{"time":"{:%FT%T}.{:03}Z","level":"{}","event":"{}")",
                  fmt::gmtime(static_cast<time_t>(now / 1000)), now % 1000, kLevels[static_cast<int>(level)], event);
  for (const auto& [name, value] : fields) {
    line += fmt::format(",\"{}\":", name);
    if (const auto* number = std::get_if<int64_t>(&value)) {
      line += std::to_string(*number);
    } else {
      append_json_string(line, std::get<std::string_view>(value));
    }
  }
  line += "}\n";
  std::fputs(line.c_str(), stderr);
}

}  // namespace whimbrel::server
