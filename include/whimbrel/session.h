#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "whimbrel/export.h"
#include "whimbrel/model_info.h"
#include "whimbrel/options.h"
#include "whimbrel/value.h"

namespace whimbrel {

/// A run's inputs, by name.
using Inputs = std::vector<std::pair<std::string, Value>>;

/// The caller's own tensors for a run's results, by name.
using OutputBuffers = std::vector<std::pair<std::string, Tensor>>;

class Binding;

namespace detail {
class SessionOutline;
}

/// A model that is ready to run. Any threads may call it at once. Copies are the same session.
class WHIMBREL_API Session {
 public:
  /// Loads a model file. The file may be overwritten or removed afterwards.
  explicit Session(const std::filesystem::path& path, const SessionOptions& options = {});

  /// Loads a model from memory. The bytes may go afterwards; with an `owner` the session keeps them, to read again.
  static Session from_bytes(std::span<const std::byte> bytes, const SessionOptions& options = {},
                            std::shared_ptr<const void> owner = nullptr);

  /// Another session on the model as it was loaded, which is closed on its own. It shares the packed weights, and reads
  /// no file, unless `options` differ in what shapes them: provider, passes, limits, quantization or custom operators.
  Session share(const SessionOptions& options) const;

  /// The inputs that a run must give.
  const std::vector<ValueInfo>& inputs() const;
  /// The inputs that have a default in the model.
  const std::vector<ValueInfo>& overridable_initializers() const;
  const std::vector<ValueInfo>& outputs() const;
  const ModelMetadata& metadata() const;
  /// The most threads that one node uses.
  int intra_op_threads() const;
  /// Whether dynamic quantization makes a row's result depend on the other rows of its batch.
  bool mixes_rows() const;
  /// What becomes of a batch's padding, for people: "skipped", or when it is, or which node keeps it from being
  /// skipped.
  std::string describe_padding() const;
  /// A session loads even if the engine lacks some of its operators, and a run fails only if it needs one. This throws
  /// UnsupportedOperator now, if a run for all of outputs() would.
  void expect_supported() const;

  /// Computes the named values, in that order; with no names, all of outputs(). A name may also be that of any value
  /// between the main graph's nodes. Only the nodes that they need are run. The results own their memory.
  std::vector<Value> run(const Inputs& inputs, const std::vector<std::string>& names = {},
                         const RunOptions& options = {}) const;

  /// Computes the named values into tensors of their exact type and shape. If it throws, their contents are undefined.
  void run_into(const Inputs& inputs, const OutputBuffers& outputs, const RunOptions& options = {}) const;

  /// Computes the outputs that `binding` names. If it throws, the contents of the bound buffers are undefined.
  void run_bound(Binding& binding, const RunOptions& options = {}) const;

  /// A copy on the session's device, which runs of any session with the same VulkanContext or provider options read
  /// there, and which a Binding takes as a buffer. Throws InvalidArgument unless the provider is Vulkan.
  Tensor to_device(const Tensor& host) const;

  /// Computes every node output of the main graph, by name.
  std::map<std::string, Value> run_keeping_all(const Inputs& inputs, const RunOptions& options = {}) const;

  /// Of the files that it was loaded from. Unless they were pinned it reads them again, and throws IntegrityError if
  /// they have changed.
  ModelDigests digests() const;
  /// The paths of those files, the model's first. With LoadMode::MetadataOnly, the external ones need not exist.
  std::vector<std::filesystem::path> files() const;

  /// A JSON object of versions, providers, threads, memory settings, and the model's source, digest and signature.
  std::string diagnostics() const;

  /// New runs get Closed, and the memory goes once those under way have finished. The descriptions stay readable.
  void close() const;
  bool closed() const;

 private:
  friend class detail::SessionOutline;
  class State;
  explicit Session(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// Loads a model, runs it once, and returns all of its outputs.
WHIMBREL_API std::vector<Value> run_model(const std::filesystem::path& path, const Inputs& inputs,
                                          const SessionOptions& options = {});

/// The execution providers that can be used here, the best first and the CPU last. A software device does not count.
WHIMBREL_API std::vector<std::string> available_providers();
/// The same for one of them, without opening the others' libraries. Throws ProviderUnavailable for an unknown name.
WHIMBREL_API bool is_provider_available(std::string_view name);

/// Process-wide: with false, no session calls malloc_trim, whatever its options say.
WHIMBREL_API void set_heap_trimming(bool allowed);

/// The passes that SessionOptions::disabled_passes may name, in running order.
WHIMBREL_API std::vector<std::string> pass_names();

}  // namespace whimbrel
