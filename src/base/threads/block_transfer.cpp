#include "base/threads/block_transfer.h"

#include <algorithm>
#include <array>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fail.h"
#include "base/platform/mapped_file.h"
#include "base/platform/process.h"

namespace whimbrel {
namespace {

struct Defaults {
  std::string_view name;
  int most_workers;
  int64_t block_bytes;
};

// Indexed by Storage. From the page cache a transfer is a copy, which scales with the cores; a block is one huge page,
// so two workers never fault the same one. A disk wants few, long, sequential requests.
constexpr std::array<Defaults, 4> kDefaults{{
    {"mapped", 0, int64_t{2} << 20},
    {"warm", 8, int64_t{2} << 20},
    {"cold", 2, int64_t{16} << 20},
    {"unknown", 4, int64_t{8} << 20},
}};

const Defaults& defaults_for(Storage storage) { return kDefaults.at(static_cast<size_t>(storage)); }

}  // namespace

std::string_view to_string(Storage storage) { return defaults_for(storage).name; }

Storage probe_storage(const std::filesystem::path& path) {
  try {
    return platform::MappedFile(path.string()).probe();
  } catch (const Error&) {
    return Storage::Unknown;
  }
}

IoPolicy resolve_io_policy(Storage storage, int64_t bytes, const IoOptions& options, int cores) {
  if (options.block_bytes < 0)
    fail(ErrorCode::InvalidArgument, "block_bytes is {}, but cannot be negative", options.block_bytes);
  const Defaults& defaults = defaults_for(storage);
  const int64_t block = options.block_bytes > 0 ? options.block_bytes : defaults.block_bytes;
  const int64_t wanted =
      options.threads > 0 ? options.threads : std::min<int64_t>({defaults.most_workers, cores, bytes / block});
  // One worker would only stand in for the caller.
  return {storage == Storage::Mapped || wanted <= 1 ? 0 : static_cast<int>(wanted), block};
}

IoPolicy BlockTransfer::plan(Storage storage, int64_t file_bytes) {
  const IoPolicy policy = resolve_io_policy(storage, file_bytes, options_, platform::usable_cores());
  if (file_bytes > largest_file_) {
    largest_file_ = file_bytes;
    trace.storage = storage;
    trace.policy = policy;
  }
  return policy;
}

void BlockTransfer::run(const IoPolicy& policy, int64_t bytes, FunctionRef<void(int64_t, int64_t)> move) {
  std::mutex mutex;
  int64_t next = 0;
  int64_t in_flight = 0;
  std::exception_ptr error;
  const auto work = [&] {
    for (std::unique_lock lock(mutex); next < bytes && !error;) {
      // The last block takes the remainder, so none is under the minimum.
      const int64_t length = (bytes - next) / 2 < policy.block_bytes ? bytes - next : policy.block_bytes;
      const int64_t offset = std::exchange(next, next + length);
      trace.bytes_in_flight = std::max(trace.bytes_in_flight, in_flight += length);
      lock.unlock();
      try {
        check_load_stop(stop);
        move(offset, length);
        lock.lock();
      } catch (...) {
        lock.lock();
        error = std::current_exception();
      }
      in_flight -= length;
      trace.physical_bytes += length;
    }
  };

  std::vector<std::jthread> workers;
  try {
    while (workers.size() < std::min<int64_t>(policy.workers, bytes / policy.block_bytes)) workers.emplace_back(work);
  } catch (const std::system_error&) {
    // The system has no more threads to give; those that started, or the caller, do it all.
  }
  const auto started = static_cast<int>(workers.size());
  if (started == 0) work();
  workers.clear();
  trace.threads_started += started;
  if (error) std::rethrow_exception(error);
}

}  // namespace whimbrel
