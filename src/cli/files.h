#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

namespace whimbrel::cli {

/// Its errors do not name the file.
std::string read_file(const std::filesystem::path& path);

/// A file's new content. Until commit() the file holds its old content, and never a part of either.
class ReplacingFile {
 public:
  explicit ReplacingFile(std::filesystem::path path);
  ReplacingFile(const ReplacingFile&) = delete;
  ReplacingFile& operator=(const ReplacingFile&) = delete;
  ~ReplacingFile();

  void append(std::string_view content);
  /// For a header that is known only at the end.
  void overwrite_start(std::string_view content);
  void commit();

 private:
  void check(bool has_succeeded) const;

  const std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path partial_;
  std::FILE* file_ = nullptr;
};

/// The same at once.
void replace_file(const std::filesystem::path& path, std::string_view content);

}  // namespace whimbrel::cli
