#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/tensor.h"

namespace whimbrel::cli {

/// One array of a .npz file, which is a zip archive of .npy files. It points into the archive's bytes.
struct NpzMember {
  /// Without ".npy".
  std::string name;
  std::string_view stored;
  bool deflated = false;
  uint64_t size = 0;
  uint64_t checksum = 0;
};

bool is_npz(std::string_view bytes);

std::vector<NpzMember> list_npz(std::string_view bytes);

Tensor parse_npz_member(const NpzMember& member);

}  // namespace whimbrel::cli
