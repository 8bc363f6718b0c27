#pragma once

#include <filesystem>
#include <string>

namespace whimbrel::platform {

struct Symbol {
  void* address = nullptr;
  // The system's reason, if there is no address.
  std::string error;
};

// Opens a shared library, which is never closed, and looks a name up in it.
Symbol find_symbol(const std::string& library, const char* name);

// The file that holds the engine's code.
std::filesystem::path own_library();

}  // namespace whimbrel::platform
