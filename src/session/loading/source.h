#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/memory/buffer.h"
#include "model/files/model_files.h"
#include "model/onnx/model.h"

namespace whimbrel {

// Where a model comes from. A session packs its weights and drops the originals, so a plan that it makes later, for a
// value that the first one fused away, starts from here again. After load(), any threads may call it at once.
class Source {
 public:
  explicit Source(const std::filesystem::path& path);
  Source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner);

  // Empty for bytes.
  const std::optional<std::string>& path() const { return given_path_; }

  struct FirstLoad {
    Model model;
    // Not valid unless the options ask for a digest. It is computed on another thread, which reads the source.
    std::future<std::string> sha256;
    std::shared_ptr<const BlockTransfer> transfer;
    // The defaults of the inputs that have one, if the main plan is to take those as inputs.
    std::vector<std::pair<std::string, Value>> defaults;
  };

  // Reads the model, and keeps it if the options say so or if that is cheap.
  FirstLoad load(const SessionOptions& options, const StopSource* stop = nullptr);

  // Parses the model again. Throws if its file has changed or its bytes were not kept.
  Model reload(const SessionOptions& options, const StopSource* stop) const;

  // `known` is the model's own digest, if the load has taken it.
  ModelDigests digests(const SessionOptions& options, const std::optional<std::string>& known) const;
  const std::vector<std::filesystem::path>& paths() const { return paths_; }

  struct Bytes {
    Buffer model;
    Buffer external_data;
  };
  // The same model, read and checked again, as one message. If it is too large for that, its weights are apart, and it
  // names them by `location`. Bytes without an owner are there only during the first load.
  Bytes serialize(const SessionOptions& options, const std::string& location, bool is_first_load) const;

  // Runs `action`, and puts the model's path before the message of any Error from it. Any thread may call it.
  void with_path_in_errors(FunctionRef<void()> action) const;

 private:
  ModelFiles open(const SessionOptions& options, const StopSource* stop = nullptr) const;

  std::optional<std::string> given_path_;
  // The working directory may change.
  std::string absolute_path_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  FileStamps stamps_;
  std::vector<std::filesystem::path> paths_;
  std::optional<Model> kept_;
};

}  // namespace whimbrel
