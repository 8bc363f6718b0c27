#pragma once

#include <new>

namespace whimbrel {

// Throws OutOfMemory, and needs no memory to do so.
[[noreturn]] void report_shortage();

// For the whole of a public function. Inner handlers say where memory ran out, but saying so can fail too.
template <class Action>
auto reporting_shortage(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    report_shortage();
  }
}

}  // namespace whimbrel
