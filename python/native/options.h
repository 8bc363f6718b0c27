#pragma once

#include <nanobind/nanobind.h>

#include "whimbrel/error.h"
#include "whimbrel/session.h"

// These read the classes of whimbrel/_options.py. A field of the wrong type is InvalidArgument, and is named.
namespace whimbrel::python {

/// Python's StopSource. One that the engine hands to a callback can be read, but not stopped.
struct Stop {
  std::stop_token token;
  std::stop_source source{std::nostopstate};
  std::shared_ptr<std::stop_callback<std::function<void()>>> link_to_parent = nullptr;
};

template <class T>
T field(nanobind::handle options, const char* name, const char* expected) {
  const nanobind::object value = options.attr(name);
  T result{};
  if (value.is_none() || !nanobind::try_cast(value, result)) {
    throw Error(ErrorCode::InvalidArgument,
                std::string("option '") + name + "' is " + nanobind::repr(value).c_str() + ", but must be " + expected);
  }
  return result;
}

SessionOptions session_options_from_python(nanobind::handle options);

/// All but the event log.
RunOptions run_options_from_python(nanobind::handle options);

/// Adds Limits and StopSource.
void bind_options(nanobind::module_& module);

}  // namespace whimbrel::python
