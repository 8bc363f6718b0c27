#include "base/platform/mapped_file.h"

#include "base/platform/memory.h"

namespace whimbrel::platform {

int64_t MappedFile::touch() const {
  int64_t pages = 0;
  const volatile std::byte* data = bytes_.data();
  for (size_t offset = 0, step = page_size(); offset < bytes_.size(); offset += step, ++pages) {
    [[maybe_unused]] const std::byte first = data[offset];
  }
  return pages;
}

}  // namespace whimbrel::platform
