#pragma once

#include <io.h>
#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>

#include "base/path.h"

// The engine keeps paths in UTF-8 strings, and only this library's path::string() gives that.
#if !defined(__GLIBCXX__)
#error "On Windows, Whimbrel needs libstdc++"
#endif

namespace whimbrel::platform {

// ReadFile and WriteFile count in 32 bits.
constexpr size_t kLargestTransfer = size_t{1} << 30;

inline std::wstring wide(const std::string& path) { return to_path(path).make_preferred().wstring(); }

inline std::string describe(DWORD error) { return std::system_category().message(static_cast<int>(error)); }

inline HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

// A descriptor that owns the file, or -1 with the reason in GetLastError. Others may rename or delete it meanwhile.
inline int open_file(const std::string& path, DWORD access, DWORD disposition, DWORD flags) {
  HANDLE file = CreateFileW(wide(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                            disposition, flags, nullptr);
  if (file == INVALID_HANDLE_VALUE) return -1;
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), 0);
  if (descriptor < 0) {
    CloseHandle(file);
    SetLastError(ERROR_TOO_MANY_OPEN_FILES);
  }
  return descriptor;
}

inline OVERLAPPED position(int64_t offset) {
  OVERLAPPED at{};
  at.Offset = static_cast<DWORD>(offset);
  at.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return at;
}

}  // namespace whimbrel::platform
