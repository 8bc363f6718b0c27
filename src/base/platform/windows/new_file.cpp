#if defined(_WIN32)
#include "base/platform/new_file.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/windows/system.h"

namespace whimbrel::platform {

// The file inherits its folder's permissions.
NewFile::NewFile(std::string target) : target_(std::move(target)), temporary_(unique_name(target_)) {
  const DWORD old = GetFileAttributesW(wide(target_).c_str());
  if (old != INVALID_FILE_ATTRIBUTES && (old & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_DEVICE)) != 0)
    fail(ErrorCode::InvalidArgument, "cannot replace '{}': it is not a regular file", target_);
  descriptor_ = open_file(temporary_, GENERIC_WRITE, CREATE_NEW, FILE_ATTRIBUTE_NORMAL);
  if (descriptor_ < 0) fail_with_errno("create");
}

NewFile::~NewFile() {
  _close(descriptor_);
  try {
    DeleteFileW(wide(temporary_).c_str());
  } catch (const std::bad_alloc&) {
    // The file stays, under a name that nothing reads.
  }
}

void NewFile::fail_with_errno(const char* action) const {
  fail(ErrorCode::InvalidArgument, "cannot {} '{}': {}", action, target_, describe(GetLastError()));
}

void NewFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    OVERLAPPED at = position(offset);
    DWORD written = 0;
    const auto wanted = static_cast<DWORD>(std::min(bytes.size(), kLargestTransfer));
    if (!WriteFile(handle_of(descriptor_), bytes.data(), wanted, &written, &at) || written == 0)
      fail_with_errno("write");
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void NewFile::flush() const {
  if (!FlushFileBuffers(handle_of(descriptor_))) fail_with_errno("write");
}

void NewFile::publish(const std::string& path) {
  const std::wstring from = wide(temporary_);
  const std::wstring to = wide(path);
  if (!MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH))
    fail_with_errno("replace");
}

}  // namespace whimbrel::platform
#endif
