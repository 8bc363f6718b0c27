#include "cli/files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "cli/reject.h"

namespace whimbrel::cli {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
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
  const File file(std::fopen(partial.c_str(), "wbx"));
  if (file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(partial.c_str(), target.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  if (file) std::remove(partial.c_str());
  reject("{}: cannot be written: {}", path.string(), std::strerror(cause));
}

}  // namespace whimbrel::cli
