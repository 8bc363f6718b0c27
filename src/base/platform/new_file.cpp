#include "base/platform/new_file.h"

#include <random>

#include "base/fail.h"

namespace whimbrel::platform {

std::string NewFile::unique_name(const std::string& path) {
  std::random_device entropy;
  return fmt::format("{}.{:08x}{:08x}", path, entropy(), entropy());
}

}  // namespace whimbrel::platform
