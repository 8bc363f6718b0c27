#pragma once

#include "session/loading/session_outline.h"

namespace whimbrel {

enum class PaddingSide { Right, Left };

// Whether a padded batch gives what its rows would give without their padding, whatever that holds. The padding is
// where one input, the mask, ends in zeros, or on the left starts with them.
struct PaddingProof {
  // Its position among the model's inputs. None if no input makes the proof; the verdict then says why.
  std::optional<size_t> mask;
  RowQuestion question;
  RowVerdict verdict;

  // Older exports mask with -10000, which a large score could outweigh. No score can outweigh this.
  bool is_weightless() const { return verdict.least_penalty >= 1e30; }
};

// The inputs that could be such a mask, the likeliest first.
std::vector<size_t> possible_masks(const std::vector<ValueInfo>& inputs);

// It takes about as long as a load without weights, for each possible mask.
PaddingProof prove_padding(const detail::SessionOutline& outline, const std::vector<ValueInfo>& inputs,
                           PaddingSide side);

}  // namespace whimbrel
