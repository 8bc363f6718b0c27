#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "whimbrel/export.h"
#include "whimbrel/limits.h"

namespace whimbrel {

enum class Storage {
  Mapped,  ///< Used in place, so there is nothing to transfer.
  Warm,    ///< In the page cache.
  Cold,
  Unknown,
};

/// "mapped", "warm", "cold" or "unknown".
WHIMBREL_API std::string_view to_string(Storage storage);

/// Samples the page cache over at most the first 64 MiB. An empty file, or one that cannot be probed, is Unknown.
WHIMBREL_API Storage probe_storage(const std::filesystem::path& path);

struct IoOptions {
  /// 1 is serial, more is exactly that many workers, and 0 or less is automatic.
  int threads = 0;
  /// The smallest block that goes to a worker. 0 is automatic.
  std::int64_t block_bytes = 0;
};

struct IoPolicy {
  /// With none, the calling thread does all the work.
  int workers = 0;
  std::int64_t block_bytes = 0;

  bool operator==(const IoPolicy&) const = default;
};

/// How `bytes` are read or written on a machine with `cores`. It depends on its arguments alone.
WHIMBREL_API IoPolicy resolve_io_policy(Storage storage, std::int64_t bytes, const IoOptions& options, int cores);

/// What a load or a save did. The storage and the policy are those of its largest file.
struct IoTrace {
  Storage storage = Storage::Unknown;
  IoPolicy policy = {};
  /// Read or written by system calls, as opposed to used through a mapping.
  std::int64_t physical_bytes = 0;
  /// The most at any one time.
  std::int64_t bytes_in_flight = 0;
  /// By SessionOptions::touch_pages.
  std::int64_t pages_touched = 0;
  int threads_started = 0;
};

WHIMBREL_API std::string to_json(const IoTrace& trace);

struct SaveOptions {
  /// Puts the weights in a file beside the model, named after it with ".data" added. A model over 2 GiB always does.
  bool external_data = false;
  /// Folds constants, and removes dead, duplicate and identity nodes, in the main graph.
  bool optimize = false;
  IoOptions io = {};
  Limits limits = {};
};

/// Writes a model again as standard ONNX, with every field that the engine does not use. The target is replaced
/// atomically, and may be the source. A failure to write is InvalidArgument, and leaves the old files whole.
WHIMBREL_API IoTrace save_model(const std::filesystem::path& source, const std::filesystem::path& target,
                                const SaveOptions& options = {});

}  // namespace whimbrel
