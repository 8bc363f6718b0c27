#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "server/runtime/options.h"

namespace whimbrel::server {

/// One field of the options. With dashes for its underscores, its key is also a flag.
struct Setting {
  std::string_view key;
  std::variant<bool*, int64_t*, double*, std::string*, std::map<std::string, double>*,
               std::map<std::string, std::string>*, std::vector<std::string>*>
      target;
  std::string_view help;
  double least = 0;
  double most = 1e15;

  std::string flag() const;
  /// For the help: the value that it has, or else what kind it takes.
  std::string form() const;

  /// Each throws InvalidArgument for a value that does not suit.
  void set_number(double number) const;
  void set_from_flag(const std::string& text) const;
};

std::vector<Setting> settings_of(ModelSettings& model);
/// Those of its default ModelSettings included.
std::vector<Setting> settings_of(ServeOptions& options);

}  // namespace whimbrel::server
