#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/batching/row_analysis.h"
#include "whimbrel/tensor_batcher.h"

namespace whimbrel {

// One caller's inputs, and what they may share a run with.
struct TensorRequest {
  // In the model's order, if it can be stacked.
  Inputs inputs;
  int64_t rows = 1;
  int64_t length = 1;
  // Requests share a run only if this is equal: their types, and their sizes but for the rows and the length.
  std::string family = {};
  // The strongest form of batching that this request allows.
  BatchMode mode = BatchMode::Apart;
  // Where the graph proves that stacking it is right: how the outputs are laid out.
  const RowVerdict* stacking = nullptr;
};

// What the graph and the caller together allow. It does not change.
class BatchPolicy {
 public:
  // Throws InvalidArgument if the graph proves wrong what the options ask for.
  BatchPolicy(const Session& session, const TensorBatcherOptions& options);

  // The batching mode and its reason. The counters in it stay zero.
  const BatchingDiagnostics& decision() const { return decision_; }
  const RowQuestion::Input& input(size_t index) const { return padded_.inputs[index]; }
  // Null unless padding is proven.
  const RowVerdict* padding() const;

  TensorRequest classify(Inputs inputs) const;

 private:
  void decide(BatchMode asked);
  bool is_masked_soundly(const TensorRequest& request) const;

  std::vector<std::string> names_;
  RowQuestion padded_;
  RowVerdict any_shapes_;
  // Some graphs need their inputs to have one length, as a text's tokens and its mask have.
  RowVerdict one_length_;
  RowVerdict padding_;
  BatchingDiagnostics decision_;
};

}  // namespace whimbrel
