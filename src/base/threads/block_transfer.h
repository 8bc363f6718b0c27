#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "base/threads/compute.h"
#include "whimbrel/io.h"

namespace whimbrel {

// Reads or writes in blocks under an I/O policy, and keeps the trace of a load or a save. One thread at a time.
class BlockTransfer {
 public:
  explicit BlockTransfer(const IoOptions& options) : options_(options) {}

  // The policy for a file, which the trace reports if the file is the largest so far.
  IoPolicy plan(Storage storage, int64_t file_bytes);

  // Calls move(offset, length) for blocks that cover `bytes`, and passes on the first exception. Less than one block
  // stays on the calling thread. Workers start only here, and no more than there are blocks.
  void run(const IoPolicy& policy, int64_t bytes, FunctionRef<void(int64_t, int64_t)> move);

  // Asked between blocks. It need last only as long as the load.
  const StopSource* stop = nullptr;
  IoTrace trace;

 private:
  IoOptions options_;
  int64_t largest_file_ = -1;
};

}  // namespace whimbrel
