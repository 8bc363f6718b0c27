#include "session/loading/source.h"

#include <algorithm>
#include <cstring>

#include "base/element_type.h"
#include "model/onnx/build_graph.h"
#include "model/onnx/model_reader.h"
#include "session/loading/graph_edit.h"

namespace whimbrel {
namespace {

constexpr int64_t kAlwaysKeptBytes = int64_t{1} << 20;
constexpr int kMostAttempts = 32;

[[noreturn]] void lost(ErrorCode code, std::string_view why) {
  fail(code, "another plan needs the model as it was loaded, but {}; set keep_model in the session's options", why);
}

std::future<std::string> start_digest(const std::shared_ptr<FileImage>& image, const SessionOptions& options) {
  const auto known = [](std::string digest) { return std::async(std::launch::deferred, [=] { return digest; }); };
  if (!options.expected_sha256.empty()) return known(options.expected_sha256);
  if (!options.compute_sha256) return {};
  // Hash on this thread if the file is a private copy, whose pages are freed during the load, or too small for a thread
  // to pay.
  if (image->is_copy() || image->bytes().size() <= kAlwaysKeptBytes) return known(image->digest());
  return std::async(std::launch::async | std::launch::deferred, [image] { return image->digest(); });
}

// In the order of the signature.
std::vector<NamedConstant> defaults_of(const Model& model) {
  const std::map<std::string, ConstantPtr> initializers(model.graph.initializers.rbegin(),
                                                        model.graph.initializers.rend());
  std::vector<NamedConstant> defaults;
  for (const ValueInfo& input : input_signature(model).overridable)
    defaults.emplace_back(input.name, initializers.at(input.name));
  return defaults;
}

Buffer flatten(const ByteChain& chain) {
  Buffer buffer(chain.size());
  chain.for_each_in(0, chain.size(), [&](int64_t at, std::span<const std::byte> part) {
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

ModelFiles Source::open(const SessionOptions& options, const StopSource* stop) const {
  return given_path_ ? ModelFiles(absolute_path_, options, stop) : ModelFiles(bytes_, options, stop);
}

Source::FirstLoad Source::load(const SessionOptions& options, const StopSource* stop) {
  FirstLoad first;
  // A save puts the model in place before it replaces the data, so a model that is still there has its own data.
  for (int attempt = 1;; ++attempt) {
    ModelFiles files = open(options, stop);
    try {
      first.sha256 = start_digest(files.model().image, options);
      first.model = read_model(files);
    } catch (const Error&) {
      if (attempt == kMostAttempts || !files.has_been_replaced()) throw;
    }
    first.transfer = files.transfer();
    stamps_ = files.stamps();
    paths_ = files.paths();
    if (!files.has_been_replaced()) break;
    if (attempt == kMostAttempts) fail(ErrorCode::IntegrityError, "it keeps being replaced while it is read");
  }
  if (options.load_mode == LoadMode::MetadataOnly) return first;

  // Feeding an input that has a default is ordinary use, which must not depend on the file. A few such inputs stay
  // inputs of the plan. Where they are the weights, the plan packs them, and the model is kept for another.
  std::vector<NamedConstant> defaults = defaults_of(first.model);
  int64_t default_bytes = 0;
  for (const auto& [name, constant] : defaults)
    default_bytes += static_cast<int64_t>(storage_bytes(constant->type(), constant->size()));
  if (options.keep_model || first.model.bytes <= kAlwaysKeptBytes || default_bytes > first.model.bytes / 8) {
    for (const ConstantPtr& constant : first.model.constants) constant->tensor();
    kept_ = first.model;
  } else {
    for (const auto& [name, constant] : defaults) first.defaults.emplace_back(name, constant->tensor());
  }
  return first;
}

Model Source::reload(const SessionOptions& options, const StopSource* stop) const {
  if (kept_) return *kept_;
  if (!given_path_ && !owner_) lost(ErrorCode::InvalidArgument, "its bytes were not kept");
  try {
    ModelFiles files = open(options, stop);
    Model model = read_model(files);
    if (files.stamps() == stamps_) return model;
  } catch (const Error& cause) {
    if (cause.code() != ErrorCode::InvalidModel) throw;
  }
  lost(ErrorCode::IntegrityError, "its file has been changed or removed since");
}

ModelDigests Source::digests(const SessionOptions& options, const std::optional<std::string>& known) const {
  if (!options.expected_sha256.empty()) return {options.expected_sha256, options.expected_external_sha256};
  if (known && stamps_.size() == (given_path_ ? 1 : 0) && options.external_files.empty() &&
      options.load_mode != LoadMode::MetadataOnly)
    return {*known, {}};
  if (!given_path_ && !owner_) fail(ErrorCode::InvalidArgument, "the model's bytes were not kept");
  SessionOptions describing{.limits = options.limits,
                            .load_mode = LoadMode::MetadataOnly,
                            .external_data_folder = options.external_data_folder,
                            .initializers = options.initializers,
                            .external_files = options.external_files};
  describing.limits.max_unpinned_bytes = Limits::kNone;
  ModelFiles files = open(describing);
  read_model(files);
  ModelDigests digests{known ? *known : files.model().image->digest(), files.external_digests()};
  const auto is_unchanged = [&](const auto& file) {
    return files.stamps().contains(file.first) && files.stamps().at(file.first) == file.second;
  };
  if (!std::ranges::all_of(stamps_, is_unchanged))
    fail(ErrorCode::IntegrityError, "its files have changed since the load");
  return digests;
}

Source::Bytes Source::serialize(const SessionOptions& options, const std::string& location, bool is_first_load) const {
  if (!is_first_load && !given_path_ && !owner_) lost(ErrorCode::InvalidArgument, "its bytes were not kept");
  // The writer needs all weights at once.
  SessionOptions copying = options;
  if (given_path_) copying.load_mode = LoadMode::Copy;
  ModelFiles files = open(copying);
  files.keep_bytes();
  const Model model = read_model(files);
  if (files.stamps() != stamps_) fail(ErrorCode::IntegrityError, "the file has changed since it was first read");
  build_graph(model, {}, options.limits);  // A broken model is refused, and not passed on.
  const GraphEdit edit = ordering_edit(model);
  WrittenModel written = write_model(files, edit, std::nullopt);
  if (written.model.size() > INT32_MAX) written = write_model(files, edit, location);
  return {flatten(written.model), flatten(written.external_data)};
}

void Source::with_path_in_errors(FunctionRef<void()> action) const {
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
