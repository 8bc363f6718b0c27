#include "server/protocol/json_document.h"

#include <charconv>

#include "server/protocol/json.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

// Each thread keeps a parser for bodies up to this size. A larger one would hold on to its memory.
constexpr size_t kKeptCapacity = 64 << 10;

bool is_huge_integer(std::string_view token) {
  const auto overflows = [&](auto number) {
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), number);
    return error == std::errc::result_out_of_range && end == token.data() + token.size();
  };
  return token.starts_with('-') ? overflows(int64_t{}) : overflows(uint64_t{});
}

// Respells the numbers that the parser refuses: those that are not finite, and whole ones beyond 64 bits.
std::string with_readable_numbers(std::string_view json) {
  std::string quoted;
  for (bool in_string = false; !json.empty();) {
    std::string_view token = json.substr(0, in_string && json[0] == '\\' ? 2 : 1);
    bool is_bare = false;
    for (const auto& number : kNonFinite) {
      if (in_string || !json.starts_with(number.first)) continue;
      token = number.first;
      is_bare = true;
    }
    if (!in_string && !is_bare) token = json.substr(0, std::max<size_t>(json.find_first_not_of("+-.0123456789eE"), 1));
    in_string = in_string != (token == "\"");
    quoted.append(is_bare, '"').append(token).append(is_bare, '"');
    if (!in_string && is_huge_integer(token)) quoted += ".0";
    json.remove_prefix(token.size());
  }
  return quoted;
}

}  // namespace

std::string excerpt(Element element) {
  if (element.is_array() || element.is_object()) return element.is_array() ? "an array" : "an object";
  return simdjson::minify(element).substr(0, 60);
}

std::optional<Element> member(Object object, std::string_view key) {
  Element found;
  if (object[key].get(found) != simdjson::SUCCESS || found.is_null()) return std::nullopt;
  return found;
}

Parameter parameter_in(Element element) {
  if (element.is_bool()) return element.get_bool().value_unsafe();
  if (element.is_int64()) return element.get_int64().value_unsafe();
  if (element.is_uint64()) return std::numeric_limits<int64_t>::max();
  if (element.is_string()) return element.get_string().value_unsafe();
  return {};
}

Document::Document(std::string_view json) {
  thread_local simdjson::dom::parser kept;
  simdjson::dom::parser& parser = json.size() <= kKeptCapacity ? kept : own_;
  json = without_byte_order_mark(json);
  if (json.empty()) reject("the body is empty, but must be a JSON object");
  simdjson::error_code error = simdjson::SUCCESS;
  if (parser.capacity() < json.size()) error = parser.allocate(json.size(), kMaxJsonDepth);
  if (!error) error = parser.parse(json.data(), json.size()).get(root_);
  if (error && error != simdjson::MEMALLOC && error != simdjson::DEPTH_ERROR)
    error = parser.parse(with_readable_numbers(json)).get(root_);
  if (error == simdjson::MEMALLOC) throw std::bad_alloc();
  if (error == simdjson::DEPTH_ERROR) reject("the JSON nests too deeply: the limit is {}", kMaxJsonDepth);
  if (error) reject("the body is not valid JSON: {}", simdjson::error_message(error));
}

}  // namespace whimbrel::server
