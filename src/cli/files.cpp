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

void replace_file(const std::filesystem::path& path, std::string_view content) {
  // A link is followed, and a device is left alone: renaming would replace either with a file.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(path, error);
  if (error) reject("{}: cannot be written: {}", path.string(), error.message());
  if (exists(target) && !is_regular_file(target)) reject("{}: is not a regular file", path.string());

  const std::filesystem::path partial = target.parent_path() / fmt::format(".partial-{:x}", std::random_device()());
  File file = open_file(partial, true);
  const bool created = file != nullptr;
  if (!created || std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() ||
      std::fflush(file.get()) != 0 || !reach_disk(file.get())) {
    error.assign(errno, std::generic_category());
  }
  file.reset();  // Windows does not rename a file that is open like this.
  if (!error) std::filesystem::rename(partial, target, error);
  if (!error) return;
  if (std::error_code ignored; created) std::filesystem::remove(partial, ignored);
  reject("{}: cannot be written: {}", path.string(), error.message());
}

}  // namespace whimbrel::cli
