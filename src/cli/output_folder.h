#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "whimbrel/value.h"

namespace whimbrel::cli {

/// Writes values into one folder. Whatever a value's name is, its file lies directly inside and is its own.
class OutputFolder {
 public:
  /// Makes the folder if it is missing.
  explicit OutputFolder(std::filesystem::path path);

  /// Returns the files written. A tensor is a .npy file, or an ONNX .pb file where NumPy cannot hold it. Maps are JSON,
  /// a sequence of tensors is one file an item, and an empty optional is none.
  std::vector<std::string> write(const std::string& name, const Value& value);

 private:
  std::string write_file(const std::string& name, std::string_view extension, std::string_view content);

  std::filesystem::path path_;
  /// In lower case, as some file systems ignore case.
  std::set<std::string> taken_;
};

}  // namespace whimbrel::cli
