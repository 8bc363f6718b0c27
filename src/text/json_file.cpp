#include "text/json_file.h"

#include <cstring>
#include <fstream>

#include "support/text.h"

namespace whimbrel::text {
namespace {

// The largest tokenizers have some 40 MB, and dense layers less.
constexpr uintmax_t kLargestFile = uintmax_t{256} << 20;

[[noreturn]] void wrong_kind(const Json& value, std::string_view what, std::string_view wanted) {
  invalid("'{}' must be {}, but is {}", what, wanted,
          value.is_structured() ? value.type_name() : value.dump().substr(0, 60));
}

}  // namespace

std::string read_file(const std::filesystem::path& file) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  if (error) invalid("it cannot be read: {}", error.message());
  if (size > kLargestFile) fail(ErrorCode::LimitExceeded, "its {} bytes pass the limit of {}", size, kLargestFile);
  std::string content(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(content.data(), std::ssize(content)))
    invalid("it cannot be read: {}", std::strerror(errno));
  if (content.starts_with("version https://git-lfs")) invalid("it is only a pointer of Git LFS; run `git lfs pull`");
  return content;
}

Json parse_json(std::string_view content) {
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) invalid("it is UTF-16; save it as UTF-8");
  try {
    return Json::parse(content);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    invalid("it is not valid JSON: {}", printable(message.substr(message.find("] ") + 2, 200)));
  }
}

bool flag_in(const Json& value, std::string_view what) {
  if (!value.is_boolean()) wrong_kind(value, what, "true or false");
  return value.get<bool>();
}

int32_t count_in(const Json& value, std::string_view what) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() >= INT32_MAX)
    wrong_kind(value, what, "a whole number below 2^31");
  return value.get<int32_t>();
}

const std::string& text_in(const Json& value, std::string_view what) {
  if (!value.is_string()) wrong_kind(value, what, "a string");
  return value.get_ref<const std::string&>();
}

const Json::array_t& list_in(const Json& value, std::string_view what) {
  if (!value.is_array()) wrong_kind(value, what, "an array");
  return value.get_ref<const Json::array_t&>();
}

const Json::object_t& object_in(const Json& value, std::string_view what) {
  if (!value.is_object()) wrong_kind(value, what, "an object");
  return value.get_ref<const Json::object_t&>();
}

const Json* find(const Json& object, std::string_view key) {
  if (!object.is_object()) invalid("an object is expected around '{}', but there is {}", key, object.type_name());
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

const Json& require(const Json& object, std::string_view key) {
  const Json* const found = find(object, key);
  if (found == nullptr) invalid("'{}' is missing", key);
  return *found;
}

bool flag_at(const Json& object, std::string_view key, bool fallback) {
  const Json* const found = find(object, key);
  return found != nullptr ? flag_in(*found, key) : fallback;
}

std::string text_at(const Json& object, std::string_view key, std::string_view fallback) {
  const Json* const found = find(object, key);
  return found != nullptr ? text_in(*found, key) : std::string(fallback);
}

}  // namespace whimbrel::text
