#include "model/model_files.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

ModelFiles::ModelFiles(const std::string& path, const Limits& limits)
    : path_(path), max_bytes_(limits.max_model_bytes), model_(open(path)) {}

ModelFiles::ModelFiles(std::span<const std::byte> bytes, const Limits& limits)
    : max_bytes_(limits.max_model_bytes), model_{bytes, nullptr} {
  count(bytes.size());
}

void ModelFiles::count(size_t bytes) {
  total_bytes_ += static_cast<int64_t>(bytes);
  if (total_bytes_ > max_bytes_) {
    fail(ErrorCode::LimitExceeded, "the model's {} bytes pass the limit of {} (max_model_bytes)", total_bytes_,
         max_bytes_);
  }
}

FileBytes ModelFiles::open(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(ErrorCode::InvalidModel, "the path holds a null character");
  auto file = std::make_shared<const platform::MappedFile>(path);
  std::error_code ignored;
  if (stamps_.emplace(fs::canonical(path, ignored), file->stamp()).second) count(file->bytes().size());
  return {file->bytes(), file};
}

FileBytes ModelFiles::open_external(const std::string& location) {
  if (!path_) {
    fail(ErrorCode::InvalidModel, "its data is in the file '{}', so the model must be loaded by path", location);
  }
  std::error_code error;
  const fs::path folder = fs::absolute(*path_, error).parent_path();
  const fs::path wanted = folder / location;
  try {
    const fs::path real = fs::weakly_canonical(wanted, error);
    if (error) fail(ErrorCode::InvalidModel, "{}", error.message());
    if (!is_inside(real, fs::canonical(folder, error)) &&
        !is_inside(real, fs::canonical(*path_, error).parent_path())) {
      fail(ErrorCode::InvalidModel, "it is outside the model's folder");
    }
    return open(real);
  } catch (const Error& cause) {
    fail(cause.code(), "external data '{}': {}", wanted.string(), cause.what());
  }
}

FileBytes ModelFiles::external(const std::string& location, int64_t offset, int64_t length) {
  auto known = external_.find(location);
  if (known == external_.end()) known = external_.emplace(location, open_external(location)).first;
  const auto size = static_cast<int64_t>(known->second.bytes.size());
  if (offset > size || length > size - offset) {
    fail(ErrorCode::InvalidModel, "external data '{}' has {} bytes, but {} are needed from offset {}",
         (fs::path(*path_).parent_path() / location).string(), size, length, offset);
  }
  return {known->second.bytes.subspan(offset, length), known->second.file};
}

}  // namespace whimbrel
