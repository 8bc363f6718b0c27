#if defined(_WIN32)
#include "base/platform/library.h"

#include "base/platform/windows/system.h"

namespace whimbrel::platform {
namespace {

// Pinned, because the pool's threads run its code for as long as the process lives.
const HMODULE own_module = [] {
  HMODULE found = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&own_library), &found);
  return found;
}();

}  // namespace

Symbol find_symbol(const std::string& library, const char* name) {
  // A bare name is not sought in the working directory, where anybody may have left a file.
  std::filesystem::path file(wide(library));
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
  if (std::error_code ignored; file.has_parent_path()) {
    file = std::filesystem::absolute(file, ignored);
    search |= LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  }
  const HMODULE handle = LoadLibraryExW(file.c_str(), nullptr, search);
  if (const FARPROC address = handle != nullptr ? GetProcAddress(handle, name) : nullptr)
    return {.address = reinterpret_cast<void*>(address)};
  const DWORD cause = GetLastError();
  return {.error = library + ": " + describe(cause)};
}

std::filesystem::path own_library() {
  constexpr DWORD kLongestPath = 32768;
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetModuleFileNameW(own_module, name.data(), kLongestPath));
  return name;
}

}  // namespace whimbrel::platform
#endif
