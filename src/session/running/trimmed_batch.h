// Leaves out the padding of a batch in any graph for which that is proven right, however the graph is spelt: rows of
// similar length run together, cut to the longest of them, and their results are put back in order.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "session/running/padded_batch.h"

namespace whimbrel {

// Some of a batch's rows, and the length at which they run.
struct RowGroup {
  std::vector<int64_t> rows;
  int64_t length;
};

// The groups that take the least work, longest first. None if that is nearly the work of the whole batch.
std::vector<RowGroup> group_by_length(std::span<const int64_t> lengths, int64_t padded_length);

class TrimmedBatch {
 public:
  // None unless the run gains by it, and no requested value changes. The request must outlive it.
  static std::optional<TrimmedBatch> plan(LoadedModel& model, const RunRequest& request, PaddingConsent consent,
                                          const StopSource* stop);

  // `run` gives the requested outputs for a group's inputs.
  std::vector<Value> run(FunctionRef<std::vector<Value>(const Inputs&)> run, const Limits& limits,
                         const std::shared_ptr<Allocator>& allocator) const;

 private:
  TrimmedBatch(const Signature& signature, const RunRequest& request, std::shared_ptr<const PaddingProof> proof,
               std::vector<RowGroup> groups)
      : signature_(signature), request_(request), proof_(std::move(proof)), groups_(std::move(groups)) {}

  const Shape& batch_shape() const { return request_.inputs[proof_->mask.value_or(0)]->tensor().shape(); }
  Inputs inputs_of(const RowGroup& group) const;

  const Signature& signature_;
  const RunRequest& request_;
  std::shared_ptr<const PaddingProof> proof_;
  std::vector<RowGroup> groups_;
};

}  // namespace whimbrel
