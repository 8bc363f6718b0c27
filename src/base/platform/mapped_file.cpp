#include "base/platform/mapped_file.h"

#include <algorithm>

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

void MappedFile::release(std::span<const std::byte> part, bool with_neighbours) const noexcept {
  // A page fault maps the whole 64 KiB around it.
  const size_t margin = with_neighbours ? size_t{64} << 10 : 0;
  const auto offset = static_cast<size_t>(part.data() - bytes_.data());
  const size_t begin = offset - std::min(offset, margin);
  discard_pages(const_cast<std::byte*>(bytes_.data()) + begin,
                std::min(bytes_.size(), offset + part.size() + margin) - begin);
}

}  // namespace whimbrel::platform
