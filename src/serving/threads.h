#pragma once

#include <string_view>
#include <system_error>
#include <thread>

#include "base/fail.h"

namespace whimbrel {

// A system that has no more threads to give is OutOfMemory.
template <class Body>
std::thread start_thread_for(std::string_view owner, Body body) {
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error& cause) {
    fail(ErrorCode::OutOfMemory, "{} cannot start a thread: {}; see the limits on processes", owner, cause.what());
  }
}

}  // namespace whimbrel
