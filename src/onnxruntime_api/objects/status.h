// Failures, as exceptions inside the library and as OrtStatus outside it.
#pragma once

#include <fmt/core.h>
#include <onnxruntime_c_api.h>

#include <stdexcept>
#include <string>
#include <utility>

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

namespace whimbrel::ort {

// An error whose code in ONNX Runtime's terms is known where it is thrown.
class Failure : public std::runtime_error {
 public:
  Failure(OrtErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  OrtErrorCode code() const noexcept { return code_; }

 private:
  OrtErrorCode code_;
};

template <class... Args>
[[noreturn]] void fail(OrtErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(code, fmt::format(format, std::forward<Args>(args)...));
}

// Never null, even without memory.
OrtStatus* make_status(OrtErrorCode code, const char* message) noexcept;
void release_status(OrtStatus* status) noexcept;

// For a catch block. The message of a Failure gets the name of the table's entry before it.
OrtStatus* status_of_current_exception(const char* entry) noexcept;

// Throws, and releases, a status that other people's code returned. `source` says whose.
void check(OrtStatus* status, std::string_view source);

}  // namespace whimbrel::ort
