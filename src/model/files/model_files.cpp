#include "model/files/model_files.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/path.h"
#include "model/files/external_path.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;

// Further files are opened again for each read, so that a model of many needs few descriptors.
constexpr size_t kMostOpenFiles = 16;
constexpr size_t kMostPinsShown = 8;

std::shared_ptr<BlockTransfer> transfer_for(const SessionOptions& options, const StopSource* stop) {
  const auto transfer = std::make_shared<BlockTransfer>(options.io);
  transfer->stop = stop;
  return transfer;
}

}  // namespace

ModelFiles::ModelFiles(const std::string& path, const SessionOptions& options, const StopSource* stop)
    : options_(options),
      path_(path),
      transfer_(transfer_for(options, stop)),
      model_(open(path, options.expected_sha256)) {}

ModelFiles::ModelFiles(std::span<const std::byte> bytes, const SessionOptions& options, const StopSource* stop)
    : options_(options), transfer_(transfer_for(options, stop)), model_(std::make_shared<FileImage>(bytes)) {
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

const std::shared_ptr<FileImage>& ModelFiles::open_external(const std::string& location) {
  std::shared_ptr<FileImage>& image = external_[location];
  if (image) return image;
  const auto pin = options_.expected_external_sha256.find(location);
  const bool is_pinned = pin != options_.expected_external_sha256.end();
  if (const auto given = options_.external_files.find(location); given != options_.external_files.end()) {
    const std::span bytes(static_cast<const std::byte*>(given->second.raw_data()), given->second.byte_size());
    count(bytes.size());
    image = std::make_shared<FileImage>(bytes);
    fetch(*image, is_pinned ? pin->second : std::string());
    return image;
  }
  const std::string& folder = options_.external_data_folder;
  if (!path_ && folder.empty())
    fail(ErrorCode::InvalidModel, "its data is in the file '{}', so the model must be loaded by path", location);
  std::error_code ignored;
  const fs::path model = fs::absolute(folder.empty() ? to_path(*path_) : to_path(folder) / "", ignored);
  try {
    const fs::path real = resolve_external_path(model, to_path(location));
    if (!is_pinned) unpinned_bytes_ += std::max<int64_t>(static_cast<int64_t>(fs::file_size(real, ignored)), 0);
    if (unpinned_bytes_ > limits().max_unpinned_bytes) {
      fail(
          ErrorCode::LimitExceeded,
          "it has no pin, and passes the limit of {} bytes without one (max_unpinned_bytes); `whimbrel inspect` prints "
          "the pins",
          limits().max_unpinned_bytes);
    }
    image = open(real.string(), is_pinned ? pin->second : std::string());
  } catch (const Error& cause) {
    fail(cause.code(), "external data '{}': {}", (model.parent_path() / to_path(location)).string(), cause.what());
  }
  if (keeps_bytes_) image->keep_bytes();
  if (stamps_.size() > kMostOpenFiles) image->give_up_descriptor();
  return image;
}

FileBytes ModelFiles::external(const std::string& location, int64_t offset, int64_t length) {
  const std::shared_ptr<FileImage>& image = open_external(location);
  const auto size = static_cast<int64_t>(image->bytes().size());
  if (offset > size || length > size - offset) {
    fail(ErrorCode::InvalidModel, "external data '{}' has {} bytes, but {} are needed from offset {}",
         image->path().empty() ? location : image->path(), size, length, offset);
  }
  const std::span part = image->bytes().subspan(offset, length);
  image->note_tensor(part);
  return {part, image};
}

std::map<std::string, std::string> ModelFiles::external_digests() {
  std::map<std::string, std::string> digests = options_.expected_external_sha256;
  for (const auto& [location, image] : external_) {
    if (!digests.contains(location)) digests[location] = open_external(location)->digest();
  }
  return digests;
}

void ModelFiles::check_pins() {
  const auto& pins = options_.expected_external_sha256;
  if (pins.empty() && options_.expected_sha256.empty()) return;
  for (const auto& pin : pins) {
    if (!external_.contains(pin.first))
      fail(ErrorCode::IntegrityError, "expected_external_sha256 names '{}', which the model does not use", pin.first);
    open_external(pin.first);
  }
  if (pins.size() < external_.size() || options_.expected_sha256.empty()) refuse_partial_pins();
}

void ModelFiles::refuse_partial_pins() {
  if (options_.expected_sha256.empty()) {
    fail(ErrorCode::IntegrityError,
         "a pin must cover all that the model reads, but its graph has none; if you trust the file as it is now, add "
         "expected_sha256=\"{0}\" (on the command line: --sha256 {0})",
         model_->digest());
  }
  std::string python;
  std::string flags;
  std::string toml;
  size_t shown = 0;
  for (const auto& [location, digest] : external_digests()) {
    if (++shown > kMostPinsShown) break;
    const std::string_view comma = shown > 1 ? ", " : "";
    python += fmt::format(R"({}"{}": "{}")", comma, location, digest);
    toml += fmt::format(R"({}"{}" = "{}")", comma, location, digest);
    flags += fmt::format(" --external-sha256 {}={}", location, digest);
  }
  fail(ErrorCode::IntegrityError,
       "a pin must cover all that the model reads, but its external data has none; if you trust the files as they are "
       "now, add expected_external_sha256={{{}}} (on the command line:{}; in the server's TOML: external_sha256 = {{ "
       "{} }}){}",
       python, flags, toml, shown > kMostPinsShown ? ", and the others that `whimbrel inspect` prints" : "");
}

std::vector<fs::path> ModelFiles::paths() const {
  std::vector<fs::path> paths;
  if (path_) paths.push_back(to_path(*path_));
  const fs::path folder = options_.external_data_folder.empty() ? to_path(path_.value_or("")).parent_path()
                                                                : to_path(options_.external_data_folder);
  for (const auto& [location, image] : external_) {
    if (!options_.external_files.contains(location)) paths.push_back(folder / to_path(location));
  }
  return paths;
}

bool ModelFiles::has_been_replaced() const {
  if (!path_ || external_.empty()) return false;
  try {
    return platform::MappedFile(*path_).stamp() != model_->stamp();
  } catch (const Error&) {
    return false;  // It is gone, and no other has brought its own data.
  }
}

void ModelFiles::keep_bytes() {
  keeps_bytes_ = true;
  model_->keep_bytes();
}

}  // namespace whimbrel
