#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "whimbrel/tensor.h"

struct zip;

namespace whimbrel::cli {

bool is_npz(std::string_view bytes);

/// A .npz file, which is a zip archive of .npy files.
class NpzArchive {
 public:
  /// The bytes must outlive it.
  explicit NpzArchive(std::string_view bytes);

  /// Of its arrays, without ".npy".
  const std::vector<std::string>& names() const { return names_; }
  Tensor read(size_t index) const;

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> names_;
};

}  // namespace whimbrel::cli
