// Reading the JSON files of a model's folder. What is wrong with one is InvalidModel.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "whimbrel/error.h"

namespace whimbrel::text {

using Json = nlohmann::json;

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void invalid(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorCode::InvalidModel, format, std::forward<Args>(args)...);
}

// Calls `work`, and puts `subject` before the message of any Error that it throws.
template <class Work>
auto concerning(const std::string& subject, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", subject, error.what());
  }
}

// Their errors do not name the file.
std::string read_file(const std::filesystem::path& file);
Json parse_json(std::string_view content);

// `what` names the value in an error.
bool flag_in(const Json& value, std::string_view what);
// From 0 to 2^31 - 1.
int32_t count_in(const Json& value, std::string_view what);
const std::string& text_in(const Json& value, std::string_view what);
const Json::array_t& list_in(const Json& value, std::string_view what);
const Json::object_t& object_in(const Json& value, std::string_view what);

// Null for a member that is absent or null.
const Json* find(const Json& object, std::string_view key);
const Json& require(const Json& object, std::string_view key);

bool flag_at(const Json& object, std::string_view key, bool fallback);
std::string text_at(const Json& object, std::string_view key, std::string_view fallback);
inline const std::string& text_at(const Json& object, std::string_view key) {
  return text_in(require(object, key), key);
}

}  // namespace whimbrel::text
