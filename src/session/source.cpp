#include "session/source.h"

#include <cstring>

#include "model/build_graph.h"
#include "model/model_reader.h"
#include "session/graph_edit.h"

namespace whimbrel {
namespace {

constexpr int64_t kAlwaysKeptBytes = int64_t{1} << 20;

[[noreturn]] void lost(ErrorCode code, std::string_view why) {
  fail(code, "another plan needs the model as it was loaded, but {}; set keep_model in the session's options", why);
}

std::future<std::string> start_digest(const std::shared_ptr<FileImage>& image, const SessionOptions& options) {
  const auto known = [](std::string digest) { return std::async(std::launch::deferred, [=] { return digest; }); };
  if (!options.expected_sha256.empty()) return known(options.expected_sha256);
  if (!options.compute_sha256) return {};
  // A copy gives its pages back as the load goes on, and a small file is not worth a thread.
  if (image->is_copy() || image->bytes().size() <= kAlwaysKeptBytes) return known(image->digest());
  return std::async(std::launch::async | std::launch::deferred, [image] { return image->digest(); });
}

Buffer flatten(const Rope& rope) {
  Buffer buffer(rope.size());
  rope.for_each_in(0, rope.size(), [&](int64_t at, std::span<const std::byte> part) {
    std::memcpy(buffer.data() + at, part.data(), part.size());
  });
  return buffer;
}

}  // namespace

Source::Source(const std::filesystem::path& path) : given_path_(path.string()) {
  std::error_code ignored;
  absolute_path_ = std::filesystem::absolute(path, ignored).string();
}

Source::Source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : bytes_(bytes), owner_(std::move(owner)) {}

ModelFiles Source::open(const SessionOptions& options) const {
  return given_path_ ? ModelFiles(absolute_path_, options) : ModelFiles(bytes_, options);
}

Source::FirstLoad Source::load(const SessionOptions& options) {
  ModelFiles files = open(options);
  FirstLoad first{.sha256 = start_digest(files.model().image, options), .transfer = files.transfer()};
  first.model = read_model(files);
  stamps_ = files.stamps();

  // Feeding an input that has a default is ordinary use, which must not depend on the file.
  if (options.keep_model || first.model.bytes <= kAlwaysKeptBytes ||
      !input_signature(first.model).overridable.empty()) {
    for (const ConstantPtr& constant : first.model.constants) {
      if (!constant->is_hollow()) constant->tensor();
    }
    kept_ = first.model;
  }
  return first;
}

Model Source::reload(const SessionOptions& options) const {
  if (kept_) return *kept_;
  if (!given_path_ && !owner_) lost(ErrorCode::InvalidArgument, "its bytes were not kept");
  try {
    ModelFiles files = open(options);
    Model model = read_model(files);
    if (files.stamps() == stamps_) return model;
  } catch (const Error& cause) {
    if (cause.code() != ErrorCode::InvalidModel) throw;
  }
  lost(ErrorCode::IntegrityError, "its file has been changed or removed since");
}

Source::Bytes Source::serialize(const SessionOptions& options, const std::string& location, bool is_first_load) const {
  if (!is_first_load && !given_path_ && !owner_) lost(ErrorCode::InvalidArgument, "its bytes were not kept");
  ModelFiles files = open(options);
  const Model model = read_model(files);
  if (files.stamps() != stamps_) fail(ErrorCode::IntegrityError, "the file has changed since it was first read");
  build_graph(model, {}, options.limits);  // A broken model is refused, and not passed on.
  const GraphEdit edit = ordering_edit(model);
  WrittenModel written = write_model(files, edit, std::nullopt);
  if (written.model.size() > INT32_MAX) written = write_model(files, edit, location);
  return {flatten(written.model), flatten(written.external_data)};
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
