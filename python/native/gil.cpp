#include "gil.h"

#include <chrono>
#include <thread>

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

[[noreturn]] void sleep_for_ever() {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

// `action` is the interpreter's, which throws nothing, so only the end of the thread unwinds it. A destructor sees that
// where a handler would have to pass it on.
template <class Action>
auto or_sleep(const Action& action) {
  struct Guard {
    bool has_returned = false;
    ~Guard() {
      if (!has_returned) sleep_for_ever();
    }
  } guard;
  const auto result = action();
  guard.has_returned = true;
  return result;
}

// Not inlined into a destructor, where unwinding would terminate the process before it reaches the guard.
[[gnu::noinline]] void restore(PyThreadState* state) {
  or_sleep([&] {
    PyEval_RestoreThread(state);
    return true;
  });
}

PyGILState_STATE ensure() {
  if (is_shutting_down() && PyGILState_GetThisThreadState() == nullptr) sleep_for_ever();
  return or_sleep(PyGILState_Ensure);
}

}  // namespace

WithGil::WithGil() : state_(ensure()) {}

WithoutGil::~WithoutGil() { restore(state_); }

nb::object call_with(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = or_sleep([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace whimbrel::python
