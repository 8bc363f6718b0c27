#pragma once

#include <new>

namespace whimbrel {

// Throws OutOfMemory, and needs no memory to do so.
[[noreturn]] void throw_out_of_memory();

// For the whole of a public function. Inner handlers say where memory ran out, but saying so can fail too.
template <class Action>
auto translating_bad_alloc(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw_out_of_memory();
  }
}

}  // namespace whimbrel
