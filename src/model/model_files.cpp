#include "model/model_files.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/path.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

ModelFiles::ModelFiles(const std::string& path, const SessionOptions& options)
    : options_(options),
      path_(path),
      transfer_(std::make_shared<BlockTransfer>(options.io)),
      model_(open(path, options.expected_sha256)) {}

ModelFiles::ModelFiles(std::span<const std::byte> bytes, const SessionOptions& options)
    : options_(options),
      transfer_(std::make_shared<BlockTransfer>(options.io)),
      model_(std::make_shared<FileImage>(bytes)) {
  transfer_->plan(Storage::Mapped, static_cast<int64_t>(bytes.size()));
  count(bytes.size());
  fetch(*model_, options.expected_sha256);
}

void ModelFiles::count(size_t bytes) {
  total_bytes_ += static_cast<int64_t>(bytes);
  if (total_bytes_ > limits().max_model_bytes) {
    fail(ErrorCode::LimitExceeded, "the model's {} bytes pass the limit of {} (max_model_bytes)", total_bytes_,
         limits().max_model_bytes);
  }
}

// Only a private copy cannot change between being checked and being parsed.
void ModelFiles::fetch(FileImage& image, const std::string& expected_digest) const {
  image.fetch(expected_digest.empty() ? options_.load_mode : LoadMode::Copy, options_.touch_pages);
  if (expected_digest.empty()) return;
  if (const std::string actual = image.digest(); actual != expected_digest) {
    fail(ErrorCode::IntegrityError, "its SHA-256 is {}, but {} was expected", actual, expected_digest);
  }
}

std::shared_ptr<FileImage> ModelFiles::open(const std::string& path, const std::string& expected_digest) {
  if (path.find('\0') != std::string::npos) fail(ErrorCode::InvalidModel, "the path holds a null character");
  auto image = std::make_shared<FileImage>(path, transfer_);
  std::error_code ignored;
  stamps_.emplace(fs::canonical(to_path(path), ignored).string(), image->stamp());
  count(image->bytes().size());
  fetch(*image, expected_digest);
  return image;
}

std::shared_ptr<FileImage> ModelFiles::open_external(const std::string& location) {
  if (!path_)
    fail(ErrorCode::InvalidModel, "its data is in the file '{}', so the model must be loaded by path", location);
  std::error_code error;
  const fs::path folder = fs::absolute(to_path(*path_), error).parent_path();
  const fs::path wanted = folder / to_path(location);
  try {
    const fs::path real = fs::weakly_canonical(wanted, error);
    if (error) fail(ErrorCode::InvalidModel, "{}", error.message());
    if (!is_inside(real, fs::canonical(folder, error)) &&
        !is_inside(real, fs::canonical(to_path(*path_), error).parent_path())) {
      fail(ErrorCode::InvalidModel, "it is outside the model's folder");
    }
    const auto& pins = options_.expected_external_sha256;
    if (pins.empty()) return open(real.string(), {});
    if (!pins.contains(location))
      fail(ErrorCode::IntegrityError, "expected_external_sha256 has no digest for '{}'", location);
    return open(real.string(), pins.at(location));
  } catch (const Error& cause) {
    fail(cause.code(), "external data '{}': {}", wanted.string(), cause.what());
  }
}

FileBytes ModelFiles::external(const std::string& location, int64_t offset, int64_t length) {
  auto known = external_.find(location);
  if (known == external_.end()) known = external_.emplace(location, open_external(location)).first;
  const std::shared_ptr<FileImage>& image = known->second;
  const auto size = static_cast<int64_t>(image->bytes().size());
  if (offset > size || length > size - offset) {
    fail(ErrorCode::InvalidModel, "external data '{}' has {} bytes, but {} are needed from offset {}",
         (to_path(*path_).parent_path() / to_path(location)).string(), size, length, offset);
  }
  const std::span part = image->bytes().subspan(offset, length);
  image->note_tensor(part);
  return {part, image};
}

void ModelFiles::check_all_pins_used() const {
  for (const auto& pin : options_.expected_external_sha256) {
    if (external_.contains(pin.first) || metadata_only()) continue;
    fail(ErrorCode::IntegrityError, "expected_external_sha256 names '{}', which the model does not use", pin.first);
  }
}

}  // namespace whimbrel
