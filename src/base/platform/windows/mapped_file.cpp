#if defined(_WIN32)
#include "base/platform/mapped_file.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/windows/system.h"

namespace whimbrel::platform {
namespace {

[[noreturn]] void fail_with(DWORD cause, const char* action) {
  const bool is_memory = cause == ERROR_NOT_ENOUGH_MEMORY || cause == ERROR_COMMITMENT_LIMIT;
  fail(is_memory ? ErrorCode::OutOfMemory : ErrorCode::InvalidModel, "cannot {} the file: {}", action, describe(cause));
}

uint64_t join(DWORD high, DWORD low) { return uint64_t{high} << 32 | low; }

FileStamp stamp_of(const BY_HANDLE_FILE_INFORMATION& status) {
  const FILETIME& written = status.ftLastWriteTime;
  return {.inode = join(status.nFileIndexHigh, status.nFileIndexLow),
          .size = static_cast<int64_t>(join(status.nFileSizeHigh, status.nFileSizeLow)),
          .modified_ns = static_cast<int64_t>(join(written.dwHighDateTime, written.dwLowDateTime) * 100)};
}

}  // namespace

// The standard library follows neither links nor junctions here.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error) {
  constexpr DWORD kLongestPath = 32768;
  const int file = open_file(path.string(), 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  if (file < 0) {
    const bool has_parent = path.has_relative_path() && path.has_parent_path();
    return has_parent ? (real_path(path.parent_path(), error) / path.filename()).lexically_normal() : path;
  }
  std::wstring name(kLongestPath, L'\0');
  name.resize(GetFinalPathNameByHandleW(handle_of(file), name.data(), kLongestPath, FILE_NAME_NORMALIZED));
  error.assign(name.empty() ? static_cast<int>(GetLastError()) : 0, std::system_category());
  _close(file);
  if (name.starts_with(LR"(\\?\UNC\)")) return L"\\" + name.substr(7);
  return name.starts_with(LR"(\\?\)") ? name.substr(4) : name;
}

MappedFile::Descriptor::~Descriptor() {
  if (number >= 0) _close(number);
}

// The flag lets a folder be opened, so that the error can say what it is.
MappedFile::MappedFile(const std::string& path)
    : file_{open_file(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS)} {
  if (file_.number < 0) fail_with(GetLastError(), "open");
  HANDLE file = handle_of(file_.number);
  if (GetFileType(file) != FILE_TYPE_DISK) fail(ErrorCode::InvalidModel, "it is a pipe or device, not a regular file");
  BY_HANDLE_FILE_INFORMATION status{};
  if (!GetFileInformationByHandle(file, &status)) fail_with(GetLastError(), "open");
  if ((status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    fail(ErrorCode::InvalidModel, "it is a folder, not a regular file");
  stamp_ = stamp_of(status);
  if (stamp_.size == 0) return;

  HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) fail_with(GetLastError(), "map");
  const void* data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, stamp_.size);
  const DWORD cause = GetLastError();
  CloseHandle(mapping);
  if (data == nullptr) fail_with(cause, "map");
  bytes_ = {static_cast<const std::byte*>(data), static_cast<size_t>(stamp_.size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty() && !UnmapViewOfFile(bytes_.data()))
    VirtualFree(const_cast<std::byte*>(bytes_.data()), 0, MEM_RELEASE);
}

FileStamp MappedFile::current_stamp() const {
  BY_HANDLE_FILE_INFORMATION status{};
  if (!GetFileInformationByHandle(handle_of(file_.number), &status)) fail_with(GetLastError(), "read");
  return stamp_of(status);
}

bool MappedFile::has_recent_writer(std::chrono::milliseconds /*within*/) const { return false; }

std::span<std::byte> MappedFile::blank() {
  if (bytes_.empty()) return {};
  auto* data = static_cast<std::byte*>(VirtualAlloc(nullptr, bytes_.size(), MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
  if (data == nullptr) fail_with(GetLastError(), "map");
  UnmapViewOfFile(bytes_.data());
  bytes_ = {data, bytes_.size()};
  return {data, bytes_.size()};
}

// Windows does not tell which pages of a file it has cached.
Storage MappedFile::probe() const { return Storage::Unknown; }

void MappedFile::read(int64_t offset, std::span<std::byte> target) const {
  while (!target.empty()) {
    OVERLAPPED at = position(offset);
    DWORD count = 0;
    const auto wanted = static_cast<DWORD>(std::min(target.size(), kLargestTransfer));
    if (!ReadFile(handle_of(file_.number), target.data(), wanted, &count, &at) && GetLastError() != ERROR_HANDLE_EOF)
      fail_with(GetLastError(), "read");
    if (count == 0) fail(ErrorCode::InvalidModel, "the file was truncated while it was being read");
    target = target.subspan(count);
    offset += count;
  }
}

}  // namespace whimbrel::platform
#endif
