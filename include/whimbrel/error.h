#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "whimbrel/export.h"

namespace whimbrel {

enum class ErrorCode {
  InvalidModel = 1,     ///< The file is missing, is not ONNX, or breaks a rule of ONNX.
  InvalidArgument,      ///< An input or an option is wrong.
  UnsupportedOperator,  ///< The run needs an operator, or a type of one, that the engine lacks.
  LimitExceeded,        ///< One of the session's Limits would be passed.
  IntegrityError,       ///< The model's bytes are not the expected ones.
  ProviderUnavailable,  ///< The execution provider that was asked for cannot be used.
  RuntimeUnavailable,   ///< A library is missing or has another version.
  DeviceError,
  OutOfMemory,
  Cancelled,
  Closed,
  QueueFull,
  Internal,  ///< A fault in the engine.
};

/// The enumerator's name, such as "InvalidModel".
WHIMBREL_API std::string_view to_string(ErrorCode code);

/// The one exception that the library throws.
class WHIMBREL_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message);

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace whimbrel
