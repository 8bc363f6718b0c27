#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "model/model.h"
#include "model/model_files.h"

namespace whimbrel {

// Where a model comes from. A session packs its weights and drops the originals, so a plan that it makes later, for a
// value that the first one fused away, starts from here again. One thread at a time.
class Source {
 public:
  explicit Source(const std::filesystem::path& path);
  Source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  // The first call reads the model, and keeps it if `keep` or if that is cheap. A later call gives the same model, or
  // throws where it has been lost.
  Model load(const Limits& limits, bool keep);

  // Runs `action`, and puts the model's path before the message of any Error from it.
  void naming_errors(FunctionRef<void()> action) const;

 private:
  std::optional<std::string> given_path_;
  // The working directory may change.
  std::string absolute_path_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  bool loaded_ = false;
  FileStamps stamps_;
  std::optional<Model> kept_;
};

}  // namespace whimbrel
