#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <utility>

#include "whimbrel/error.h"

namespace whimbrel::server {

/// How a request ends, numbered as in HTTP.
enum class Status {
  Ok = 200,
  Invalid = 400,
  Unauthenticated = 401,
  Forbidden = 403,
  NotFound = 404,
  WrongMethod = 405,
  TooSlow = 408,
  TooLarge = 413,
  UnknownEncoding = 415,
  Unprocessable = 422,
  /// The model is not of the kind that the route needs.
  WrongKind = 424,
  TooManyRequests = 429,
  HeadersTooLarge = 431,
  Cancelled = 499,
  Internal = 500,
  Unavailable = 503,
  DeadlineExceeded = 504,
};

/// What the client is told in place of an answer. The message is valid UTF-8, and short enough for a gRPC trailer.
class RequestError : public Error {
 public:
  RequestError(Status status, std::string_view message);

  /// Unavailable, because the server has too much to do.
  static RequestError overload(std::string_view message);
  static RequestError from(const std::exception_ptr& failure);

  Status status() const { return status_; }
  bool is_overload() const { return is_overload_; }

 private:
  Status status_;
  bool is_overload_ = false;
};

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw RequestError(status, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  refuse(Status::Invalid, format, std::forward<Args>(args)...);
}

/// For a part of Triton's protocol that this server lacks.
[[noreturn]] void refuse_extension(std::string_view extension);

}  // namespace whimbrel::server
