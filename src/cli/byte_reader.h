#pragma once

#include <cstdint>
#include <string_view>

#include "cli/reject.h"

namespace whimbrel::cli {

/// Reads a file's fields in order, and never past its end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) reject("the file is cut short or damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// A little-endian unsigned integer.
  uint64_t number(int width) {
    const std::string_view bytes = take(width);
    uint64_t value = 0;
    for (int i = width - 1; i >= 0; --i) value = value << 8 | static_cast<unsigned char>(bytes[i]);
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace whimbrel::cli
