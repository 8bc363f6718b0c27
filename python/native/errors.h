#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>

namespace whimbrel::python {

/// A Python exception on its way through the engine. Unlike nanobind's, it can be raised in several callers.
struct RaisedInPython : std::runtime_error {
  explicit RaisedInPython(const nanobind::python_error& error);
  std::shared_ptr<PyObject> exception;
};

/// The exception object that Python code should see.
nanobind::object exception_to_python(const std::exception_ptr& thrown);

/// Lets Python's signal handlers run during a long call, which they do only when asked, and only on the main thread.
class SignalWatch {
 public:
  /// For RunOptions::interrupted; null on other threads.
  std::function<bool()> check();
  /// Raises what a handler raised, if one did.
  void rethrow();

 private:
  std::optional<nanobind::python_error> raised_;
};

void bind_errors();

}  // namespace whimbrel::python
