#include "cli/files.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "cli/reject.h"

#if defined(_WIN32)
#include <io.h>
#else
#include <unistd.h>
#endif

namespace whimbrel::cli {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

#if defined(_WIN32)
// Its C library may lack the mode "x", so the name's randomness must do.
File open_file(const std::filesystem::path& path, bool create) {
  return File(_wfopen(path.c_str(), create ? L"wb" : L"rb"));
}
bool reach_disk(std::FILE* file) { return _commit(_fileno(file)) == 0; }
#else
File open_file(const std::filesystem::path& path, bool create) {
  return File(std::fopen(path.c_str(), create ? "wbx" : "rb"));
}
bool reach_disk(std::FILE* file) { return fsync(fileno(file)) == 0; }
#endif

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file = open_file(path, false);
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    content.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get())) reject("cannot be read: {}", std::strerror(errno));
  return content;
}

ReplacingFile::ReplacingFile(std::filesystem::path path) : path_(std::move(path)) {
  // A link is followed, and a device is left alone: renaming would replace either with a file.
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(path_, error);
  if (error) reject("{}: cannot be written: {}", path_.string(), error.message());
  if (exists(target_) && !is_regular_file(target_)) reject("{}: is not a regular file", path_.string());
  partial_ = target_.parent_path() / fmt::format(".partial-{:x}", std::random_device()());
  file_ = open_file(partial_, true).release();
  check(file_ != nullptr);
}

ReplacingFile::~ReplacingFile() {
  if (file_ != nullptr) std::fclose(file_);
  std::error_code gone;
  std::filesystem::remove(partial_, gone);
}

void ReplacingFile::check(bool has_succeeded) const {
  if (!has_succeeded) reject("{}: cannot be written: {}", path_.string(), std::strerror(errno));
}

void ReplacingFile::append(std::string_view content) {
  check(std::fwrite(content.data(), 1, content.size(), file_) == content.size());
}

void ReplacingFile::overwrite_start(std::string_view content) {
  check(std::fseek(file_, 0, SEEK_SET) == 0);
  append(content);
}

void ReplacingFile::commit() {
  check(std::fflush(file_) == 0 && reach_disk(file_));
  // Windows does not rename a file that is open like this.
  check(std::fclose(std::exchange(file_, nullptr)) == 0);
  std::error_code error;
  std::filesystem::rename(partial_, target_, error);
  if (error) reject("{}: cannot be written: {}", path_.string(), error.message());
}

void replace_file(const std::filesystem::path& path, std::string_view content) {
  ReplacingFile file(path);
  file.append(content);
  file.commit();
}

}  // namespace whimbrel::cli
