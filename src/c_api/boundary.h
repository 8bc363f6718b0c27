#pragma once

#include <cstring>
#include <stop_token>
#include <string>
#include <string_view>

#include "whimbrel/error.h"
#include "whimbrel/options.h"
#include "whimbrel/request.h"
#include "whimbrel/whimbrel.h"

// A stop that a callback is given has only the token.
struct whimbrel_stop {
  std::stop_token token;
  std::stop_source source{std::nostopstate};
};

// What every function of the C interface needs on its way in and out. What is exported serves the text library.
namespace whimbrel::c_api {

// Records the exception under way as this thread's last error.
WHIMBREL_API whimbrel_status report_exception() noexcept;

template <class Body>
whimbrel_status guarded(const Body& body) noexcept {
  try {
    body();
    return WHIMBREL_OK;
  } catch (...) {
    return report_exception();
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(ErrorCode::InvalidArgument, std::string("'") + name + "' is null");
  return pointer;
}

// Checks an output parameter, and sets it to null so that it is null if the call fails.
template <class T>
T& result(T* pointer, const char* name) {
  return *required(pointer, name) = T{};
}

// Throws unless it can be honoured: fields that this version does not know must be zero.
WHIMBREL_API void check_struct(const void* given, size_t size, size_t known);

// The caller's struct, with zeros for the fields that it is too old to have.
template <class Struct>
Struct read_struct(const Struct* given) {
  Struct copy{};
  if (given == nullptr) return copy;
  check_struct(given, given->size, sizeof(Struct));
  std::memcpy(&copy, given, given->size < sizeof(Struct) ? given->size : sizeof(Struct));
  return copy;
}

WHIMBREL_API RequestOptions read_cancellation(const whimbrel_run_options& options);
WHIMBREL_API SessionOptions read_session_options(const whimbrel_session_options* options);
WHIMBREL_API whimbrel_tensor* new_tensor(Tensor tensor);

whimbrel_buffer copy_to_buffer(std::string_view bytes);

}  // namespace whimbrel::c_api
