#pragma once

#include <charconv>
#include <string>
#include <string_view>

#include "server/runtime/refusal.h"

namespace whimbrel::server {

// A request's path, read from the left.
class Path {
 public:
  explicit Path(std::string_view target) : rest_(target.substr(0, target.find('?'))) {
    // A proxy may send the whole URL.
    if (rest_.starts_with("http://") || rest_.starts_with("https://"))
      rest_.remove_prefix(std::min(rest_.find('/', rest_.find("//") + 2), rest_.size()));
  }

  bool at_end() const { return rest_.empty() || rest_ == "/"; }

  bool take(std::string_view part) {
    if (at_end() || peek() != part) return false;
    rest_.remove_prefix(part.size() + 1);
    return true;
  }

  bool take_last(std::string_view part) {
    Path rest = *this;
    return rest.take(part) && rest.at_end() && take(part);
  }

  // A model's name may have slashes in it.
  std::string take_rest() {
    std::string rest = take_name();
    while (!at_end()) rest += "/" + take_name();
    return rest;
  }

  std::string take_name() {
    const std::string_view part = at_end() ? "" : peek();
    if (part.empty()) refuse(Status::NotFound, "the path lacks a model's name or version");
    take(part);
    std::string name;
    for (size_t i = 0; i < part.size(); ++i) {
      uint8_t byte = 0;
      const char* digits = part.data() + i + 1;
      const bool is_escape =
          part[i] == '%' && i + 2 < part.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
      name += is_escape ? static_cast<char>(byte) : part[i];
      i += is_escape ? 2 : 0;
    }
    return name;
  }

 private:
  std::string_view peek() const { return rest_[0] == '/' ? rest_.substr(1, rest_.find('/', 1) - 1) : ""; }

  std::string_view rest_;
};

}  // namespace whimbrel::server
