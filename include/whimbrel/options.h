#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "whimbrel/allocator.h"
#include "whimbrel/custom_operator.h"
#include "whimbrel/events.h"
#include "whimbrel/io.h"
#include "whimbrel/limits.h"
#include "whimbrel/version.h"

namespace whimbrel {

class VulkanContext;

enum class OptimizationLevel {
  None,   ///< Every node runs as written.
  Basic,  ///< Rewrites that stay standard ONNX, such as constant folding.
  All,    ///< Also fusions and layouts of the engine's own.
};

enum class Precision {
  Float32,   ///< Nothing is rounded further than the model says. Half types compute in float32.
  BFloat16,  ///< Products with weights, convolutions and attention round both factors to bfloat16, and sum in float32.
  Int8,     ///< Large products with weights, convolutions and embedding tables are quantized to 8 bits as they load and
            ///< run.
  Float16,  ///< Only on Vulkan: tiled products and convolutions round both factors to float16.
};

/// "fp32", "bf16", "int8" or "fp16".
WHIMBREL_API std::string_view to_string(Precision precision);
/// The reverse. Throws InvalidArgument for any other name.
WHIMBREL_API Precision parse_precision(std::string_view name);

enum class LoadMode {
  Default,       ///< Reads each weight as it is packed. A file that changes meanwhile is an IntegrityError.
  Copy,          ///< Reads the files into memory first.
  Mapped,        ///< Weights that need no packing stay in the mapping. The files must not change while it is open.
  MetadataOnly,  ///< Reads no weights. The session describes the model, but cannot run it.
};

struct SessionOptions {
  /// Leave it as it is: a library of another version refuses the rest with RuntimeUnavailable.
  const char* header_version = WHIMBREL_VERSION;

  /// One of available_providers(), and one of its devices. Anything else is ProviderUnavailable.
  std::string provider = "CPUExecutionProvider";
  int device_id = 0;
  /// The provider's own settings, which docs/gpu.md lists. The CPU provider reads none.
  std::map<std::string, std::string> provider_options = {};
  /// For the Vulkan provider: a context of the caller's, instead of the one that sessions on `device_id` share.
  std::shared_ptr<VulkanContext> vulkan_context = nullptr;

  /// The most threads that one node uses, the caller's included. 0: the cores that the process may use.
  int intra_op_threads = 0;
  /// The most nodes of one run that execute side by side. 0 means 1.
  int inter_op_threads = 1;
  /// Workers of its own, instead of those that all sessions share.
  bool private_thread_pool = false;
  /// Runs execute on a few long-lived threads, so that callers that come and go leave no heaps behind.
  bool dedicated_run_threads = false;

  OptimizationLevel optimization = OptimizationLevel::All;
  /// Passes to leave out, from pass_names().
  std::vector<std::string> disabled_passes = {};
  /// BFloat16 needs a CPU with AVX512-BF16 or Arm's BF16, and is ProviderUnavailable on any other.
  Precision precision = Precision::Float32;
  /// Turns off the transforms that enlarge weights to save arithmetic.
  bool low_memory = false;
  /// Dynamically quantized matrix products take a range for each row and not for the whole tensor, so that a row's
  /// result does not depend on the others in its batch.
  bool per_row_quantization = false;
  /// Leaves out the positions at the end of a sequence that its attention mask rules out, unless the graph reads them.
  /// The outputs' values at those positions are then unspecified.
  bool skip_padding = false;
  /// Keeps the unoptimised weights in memory. A run that asks for a value between nodes needs them, and otherwise reads
  /// the model again, which fails if the file has been overwritten or the bytes had no owner.
  bool keep_model = false;
  Limits limits = {};

  /// Where runs get their memory; null for the engine's own.
  std::shared_ptr<Allocator> allocator = nullptr;
  /// With an allocator: a custom kernel's output that is not from it, nor one of the kernel's inputs, is an error.
  bool check_allocator = true;
  std::vector<CustomOperator> custom_operators = {};

  /// Keeps a run's working memory for the next.
  bool use_arena = true;
  /// When to give the heap's free pages back to the system. See also set_heap_trimming().
  bool trim_on_release = true;
  bool trim_after_load = false;
  bool trim_after_run = false;

  LoadMode load_mode = LoadMode::Default;
  /// With LoadMode::Mapped: faults the pages in at load, and not in the first run.
  bool touch_pages = false;
  IoOptions io = {};
  /// Puts an IoTrace of the load in the diagnostics.
  bool trace_io = false;

  /// In hex of either case. The model is then loaded in copy mode, and other bytes are an IntegrityError.
  std::string expected_sha256 = {};
  /// The same for external data, by the location that the model gives. Pins must cover all of a model's files, or none.
  std::map<std::string, std::string> expected_external_sha256 = {};
  /// Puts the model's digest in the diagnostics. It is computed beside the load.
  bool compute_sha256 = true;
  /// Puts the nodes that each provider executed in the first run in the diagnostics.
  bool capture_placement = false;
  /// Where external data is looked up, in place of the model's folder. With it, a model from bytes may have some.
  std::string external_data_folder = {};
  /// Every node treats denormal numbers as zero, as with ONNX Runtime's session.set_denormal_as_zero.
  bool flush_denormals = false;

  /// Each of these ends the load with Cancelled, as those of RunOptions end a run. The session keeps neither.
  std::stop_token stop_token = {};
  std::function<bool()> interrupted = nullptr;

  /// Nodes that stay in float32 at any precision, with all that is fused with them. A node without a name is "#" and
  /// its index. A name that the model lacks is InvalidArgument.
  std::vector<std::string> float_nodes = {};

  /// Tensors that take the place of the main graph's initializers of these names, whose types and shapes they must
  /// have. The data of those is not read. A name that the model lacks is passed over, so one set can serve many models.
  std::map<std::string, Tensor> initializers = {};
  /// The bytes of external data, by the location that the model gives. They are read in place of those files.
  std::map<std::string, Tensor> external_files = {};
};

struct RunOptions {
  /// With a seed, random operators repeat exactly.
  std::optional<std::uint64_t> seed = std::nullopt;
  /// Stops with InvalidArgument at the first node that makes a NaN or an infinity, and names it.
  bool require_finite = false;
  /// As in SessionOptions, for this run.
  bool skip_padding = false;
  /// Without skip_padding: each row's length before the batch was padded. Masked positions past it are left out.
  std::vector<std::int64_t> row_lengths = {};
  /// Prints each node to standard error as it finishes.
  bool verbose = false;
  /// If set, an event for each node is appended to it.
  EventLog* events = nullptr;

  /// Each of these ends the run with Cancelled.
  std::stop_token stop_token = {};
  std::optional<std::chrono::steady_clock::time_point> deadline = std::nullopt;
  /// Asked about every 50 ms, on the caller's thread only, as an interpreter needs for its signals. It must not throw.
  std::function<bool()> interrupted = nullptr;

  /// If set, the run's parallel loops are added to it.
  ParallelStats* parallel_stats = nullptr;
  /// Splits each loop into tasks for intra_op_threads as usual, but runs them all on the calling thread. The time
  /// outside the loops is then the serial share of Amdahl's law, for a machine that need not be at hand.
  bool serial_tasks = false;

  /// Called before each node, on the run's own thread, unless inter_op_threads is above 1. It may wait, so that more
  /// urgent runs get the cores.
  std::function<void()> between_nodes = nullptr;
};

}  // namespace whimbrel
