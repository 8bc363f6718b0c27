// What the two ways of skipping padding share: finding a run's mask, and checking the run against the proof.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "ops/left_padding.h"
#include "session/loading/loaded_model.h"

namespace whimbrel {

// What the caller has said of the padding: RunOptions has the two.
struct PaddingConsent {
  bool skip_padding;
  std::span<const int64_t> row_lengths;
};

// Each row's length without its padding. A row keeps its whole length if its other end is masked too, or if it has a 0
// in between and `must_be_solid`.
std::vector<int64_t> unmasked_lengths(const Tensor& mask, PaddingSide side, bool must_be_solid);

struct PaddedBatch {
  std::shared_ptr<const PaddingProof> proof;
  // Of the batch, and of each row as far as it must be computed.
  int64_t length;
  std::vector<int64_t> lengths;
};

// None unless the padding on that side can be left out, and no requested value changes by it. The proof is made only
// if some input looks like a mask whose rows' lengths are `worth_it`.
std::optional<PaddedBatch> find_padding(LoadedModel& model, const RunRequest& request, PaddingSide side,
                                        PaddingConsent consent,
                                        FunctionRef<bool(std::span<const int64_t>, int64_t)> worth_it,
                                        const StopSource* stop);

// For padding on the left. Positions keep their numbers, so nothing is cut off, and products skip the padded rows.
std::optional<LeftPadding> find_left_padding(LoadedModel& model, const RunRequest& request, bool skip_padding,
                                             const StopSource* stop);

// One sentence on what becomes of the padding in a run that asks for all outputs.
std::string describe_padding(LoadedModel& model);

}  // namespace whimbrel
