#pragma once

#include <string>
#include <vector>

namespace whimbrel::cli {

/// Runs a program with Whimbrel in place of ONNX Runtime's shared library, and ends this process as the program ended.
[[noreturn]] void exec_command(const std::vector<std::string>& command);

}  // namespace whimbrel::cli
