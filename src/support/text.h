// Text handling for the engine and for the doors, which link their own copy.
#pragma once

#include <string>
#include <string_view>

namespace whimbrel {

// Users' text made fit for one line of a message or a terminal. Each byte of a control character, and each byte that
// is not UTF-8, is written as \xNN.
std::string printable(std::string_view text);

}  // namespace whimbrel
