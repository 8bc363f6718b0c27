#include "session/source.h"

#include "model/build_graph.h"
#include "model/model_reader.h"

namespace whimbrel {
namespace {

constexpr int64_t kAlwaysKeptBytes = int64_t{1} << 20;

}  // namespace

Source::Source(const std::filesystem::path& path) : given_path_(path.string()) {
  std::error_code ignored;
  absolute_path_ = std::filesystem::absolute(path, ignored);
}

Source::Source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : bytes_(bytes), owner_(std::move(owner)) {}

Model Source::load(const Limits& limits, bool keep) {
  if (kept_) return *kept_;
  const auto lost = [](ErrorCode code, std::string_view why) {
    fail(code, "values between nodes need the model as it was loaded, but {}; set keep_model in the session's options",
         why);
  };
  if (loaded_ && !given_path_ && !owner_) lost(ErrorCode::InvalidArgument, "its bytes were not kept");

  Model model;
  try {
    ModelFiles files = given_path_ ? ModelFiles(absolute_path_, limits) : ModelFiles(bytes_, limits);
    model = read_model(files, limits);
    if (loaded_ && files.stamps() != stamps_) fail(ErrorCode::InvalidModel, "it has changed");
    stamps_ = files.stamps();
  } catch (const Error& cause) {
    if (!loaded_ || cause.code() != ErrorCode::InvalidModel) throw;
    lost(ErrorCode::IntegrityError, "its file has been changed or removed since");
  }
  loaded_ = true;

  // Feeding an input that has a default is ordinary use, which must not depend on the file.
  if (keep || model.bytes <= kAlwaysKeptBytes || !input_signature(model).overridable.empty()) {
    for (const ConstantPtr& constant : model.constants) constant->tensor();
    kept_ = model;
    owner_.reset();
  }
  return model;
}

void Source::naming_errors(FunctionRef<void()> action) const {
  const auto prefix = [&] { return given_path_ ? *given_path_ + ": " : ""; };
  try {
    action();
  } catch (const Error& cause) {
    if (!given_path_) throw;
    throw Error(cause.code(), prefix() + cause.what());
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::OutOfMemory, prefix() + "out of memory");
  } catch (const std::length_error&) {
    throw Error(ErrorCode::LimitExceeded, prefix() + "a size is more than memory can address");
  }
}

}  // namespace whimbrel
