#pragma once

#include <functional>

namespace whimbrel::ort {

// Returns at once. The tasks start in order, on at most one thread for each core; a thread ends when none is waiting.
void run_in_background(std::function<void()> task);

}  // namespace whimbrel::ort
