#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "model/file_image.h"
#include "whimbrel/options.h"

namespace whimbrel {

// Some bytes, and the image that they are part of, if any.
struct FileBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<FileImage> image;
};

// By path.
using FileStamps = std::map<std::string, platform::FileStamp>;

// A model's own bytes, and the external data files that it names. It follows the options for loading and integrity,
// which must outlive it.
class ModelFiles {
 public:
  ModelFiles(const std::string& path, const SessionOptions& options);
  ModelFiles(std::span<const std::byte> bytes, const SessionOptions& options);

  const Limits& limits() const { return options_.limits; }
  bool metadata_only() const { return options_.load_mode == LoadMode::MetadataOnly; }
  FileBytes model() const { return {model_->bytes(), model_}; }

  // `location` is looked up beside the model, and must resolve inside that folder or inside the folder where the model
  // really is. That admits a hub's cache, whose files are all links into one folder of blobs, and nothing else.
  FileBytes external(const std::string& location, int64_t offset, int64_t length);

  // After the model has been read: throws IntegrityError for a pinned file that it does not use.
  void check_all_pins_used() const;

  // Of the files opened so far.
  int64_t total_bytes() const { return total_bytes_; }
  const FileStamps& stamps() const { return stamps_; }
  // It goes on counting while the constants are read.
  const std::shared_ptr<BlockTransfer>& transfer() const { return transfer_; }

 private:
  std::shared_ptr<FileImage> open(const std::string& path, const std::string& expected_digest);
  std::shared_ptr<FileImage> open_external(const std::string& location);
  void fetch(FileImage& image, const std::string& expected_digest) const;
  void count(size_t bytes);

  const SessionOptions& options_;
  std::optional<std::string> path_;
  std::shared_ptr<BlockTransfer> transfer_;
  int64_t total_bytes_ = 0;
  FileStamps stamps_;
  std::shared_ptr<FileImage> model_;
  std::map<std::string, std::shared_ptr<FileImage>> external_;
};

}  // namespace whimbrel
