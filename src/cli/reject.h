#pragma once

#include <fmt/core.h>

#include <utility>

#include "whimbrel/error.h"

namespace whimbrel::cli {

/// Throws InvalidArgument.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

/// Calls `work`, and puts `subject` before the message of any Error that it throws.
template <class Work>
auto concerning(std::string_view subject, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("{}: {}", subject, error.what()));
  }
}

}  // namespace whimbrel::cli
