#pragma once

#include <nanobind/nanobind.h>

// Once the interpreter shuts down, it ends any other thread that asks for the GIL, by unwinding its stack. C++ frames
// do not survive that, so with these such a thread sleeps instead, until the process is gone.
namespace whimbrel::python {

inline bool is_shutting_down() { return Py_IsInitialized() == 0; }

class WithGil {
 public:
  WithGil();
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

/// Python code gives up the GIL and asks for it again as it runs.
nanobind::object call_with(nanobind::handle function, const nanobind::tuple& arguments);

template <class... Arguments>
nanobind::object call_python(nanobind::handle function, Arguments&&... arguments) {
  return call_with(function, nanobind::make_tuple(std::forward<Arguments>(arguments)...));
}

}  // namespace whimbrel::python
