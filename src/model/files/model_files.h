#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/files/file_image.h"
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
  ModelFiles(const std::string& path, const SessionOptions& options, const StopSource* stop = nullptr);
  ModelFiles(std::span<const std::byte> bytes, const SessionOptions& options, const StopSource* stop = nullptr);

  const Limits& limits() const { return options_.limits; }
  const std::map<std::string, Tensor>& initializers() const { return options_.initializers; }
  bool metadata_only() const { return options_.load_mode == LoadMode::MetadataOnly; }
  FileBytes model() const { return {model_->bytes(), model_}; }

  // `location` is looked up beside the model. See external_path.h for where it may lead.
  FileBytes external(const std::string& location, int64_t offset, int64_t length);
  // For a tensor whose data is not read.
  void note_location(const std::string& location) { external_.try_emplace(location); }

  // After the model has been read: throws IntegrityError if there are pins, unless they are exactly those of its files.
  void check_pins();
  // Of the files that the model names, by location. It reads them whole.
  std::map<std::string, std::string> external_digests();
  // The model's own, if it has one, and those that it names.
  std::vector<std::filesystem::path> paths() const;
  // Whether the model's path now leads to another file, whose external data may have been read in place of its own.
  bool has_been_replaced() const;
  // For a writer, which points into the files' bytes. Call it before the model is read.
  void keep_bytes();

  // Of the files opened so far.
  int64_t total_bytes() const { return total_bytes_; }
  const FileStamps& stamps() const { return stamps_; }
  // The reader of all the files. Its I/O counters keep growing while constants are loaded lazily.
  const std::shared_ptr<BlockTransfer>& transfer() const { return transfer_; }

 private:
  std::shared_ptr<FileImage> open(const std::string& path, const std::string& expected_digest);
  const std::shared_ptr<FileImage>& open_external(const std::string& location);
  [[noreturn]] void refuse_partial_pins();
  void fetch(FileImage& image, const std::string& expected_digest) const;
  void count(size_t bytes);

  const SessionOptions& options_;
  std::optional<std::string> path_;
  std::shared_ptr<BlockTransfer> transfer_;
  int64_t total_bytes_ = 0;
  int64_t unpinned_bytes_ = 0;
  bool keeps_bytes_ = false;
  FileStamps stamps_;
  std::shared_ptr<FileImage> model_;
  std::map<std::string, std::shared_ptr<FileImage>> external_;
};

}  // namespace whimbrel
