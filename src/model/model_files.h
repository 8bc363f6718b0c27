#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/platform/mapped_file.h"
#include "whimbrel/limits.h"

namespace whimbrel {

// Bytes, and the mapping that holds them unless they are in the caller's memory.
struct FileBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const platform::MappedFile> file;
};

// By path.
using FileStamps = std::map<std::string, platform::FileStamp>;

// A model's own bytes, and the external data files that it names.
class ModelFiles {
 public:
  ModelFiles(const std::string& path, const Limits& limits);
  ModelFiles(std::span<const std::byte> bytes, const Limits& limits);

  const FileBytes& model() const { return model_; }

  // `location` is looked up beside the model, and must resolve inside that folder or inside the folder where the model
  // really is. That admits a hub's cache, whose files are all links into one folder of blobs, and nothing else.
  FileBytes external(const std::string& location, int64_t offset, int64_t length);

  // Of the files opened so far.
  int64_t total_bytes() const { return total_bytes_; }
  const FileStamps& stamps() const { return stamps_; }

 private:
  FileBytes open(const std::string& path);
  FileBytes open_external(const std::string& location);
  void count(size_t bytes);

  std::optional<std::string> path_;
  int64_t max_bytes_;
  int64_t total_bytes_ = 0;
  FileStamps stamps_;
  FileBytes model_;
  std::map<std::string, FileBytes> external_;
};

}  // namespace whimbrel
