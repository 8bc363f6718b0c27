#include "server/runtime/refusal.h"

#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

// Percent-encoding can triple it, and gRPC's clients take 8 KiB of trailers.
constexpr size_t kLongestMessage = 800;

Status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
    case ErrorCode::LimitExceeded:
      return Status::Invalid;
    case ErrorCode::Cancelled:
      return Status::Cancelled;
    case ErrorCode::Closed:
    case ErrorCode::OutOfMemory:
    case ErrorCode::ProviderUnavailable:
      return Status::Unavailable;
    default:
      return Status::Internal;
  }
}

std::string shortened(std::string_view message) {
  if (message.size() <= kLongestMessage) return std::string(message);
  const size_t half = kLongestMessage / 2;
  return fmt::format("{}...{}", message.substr(0, half), message.substr(message.size() - half));
}

std::string presentable(std::string_view message) {
  std::string text = valid_utf8(shortened(message));
  // what() is a C string, so a NUL would cut the message short.
  for (char& letter : text) letter = letter == '\0' ? '?' : letter;
  return text;
}

}  // namespace

RequestError::RequestError(Status status, std::string_view message)
    : Error(ErrorCode::InvalidArgument, presentable(message)), status_(status) {}

RequestError RequestError::overload(std::string_view message) {
  RequestError refusal(Status::Unavailable, message);
  refusal.is_overload_ = true;
  return refusal;
}

RequestError RequestError::from(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const RequestError& refusal) {
    return refusal;
  } catch (const Error& error) {
    return error.code() == ErrorCode::QueueFull ? overload(error.what())
                                                : RequestError(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return {Status::Unavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Status::Internal, error.what()};
  }
}

void refuse_extension(std::string_view extension) { reject("this server lacks the extension '{}'", extension); }

}  // namespace whimbrel::server
