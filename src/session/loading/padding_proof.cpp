#include "session/loading/padding_proof.h"

#include <algorithm>

#include "base/element_type.h"

namespace whimbrel {

std::vector<size_t> possible_masks(const std::vector<ValueInfo>& inputs) {
  constexpr size_t kMostTried = 3;
  const auto is_named_so = [&](size_t index) { return inputs[index].name.find("mask") != std::string::npos; };
  std::vector<size_t> found;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const ValueInfo& input = inputs[index];
    // The proof needs a free first axis of every input.
    if (input.kind != ValueKind::Tensor || !input.shape || input.shape->empty() || input.shape->front().size >= 0)
      return {};
    if (input.shape->size() != 2 || input.shape->back().size >= 0) continue;
    const bool is_whole = input.element_type == ElementType::Bool || is_integer(input.element_type);
    if (is_whole || (is_floating(input.element_type) && is_named_so(index))) found.push_back(index);
  }
  std::ranges::sort(found, {}, [&](size_t index) { return std::pair(!is_named_so(index), index); });
  found.resize(std::min(found.size(), kMostTried));
  return found;
}

PaddingProof prove_padding(const detail::SessionOutline& outline, const std::vector<ValueInfo>& inputs,
                           PaddingSide side) {
  std::optional<RowVerdict> first_refusal;
  for (const size_t mask : possible_masks(inputs)) {
    RowQuestion question = padding_question(inputs);
    question.pads_left = side == PaddingSide::Left;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (index != mask) question.inputs[index].pad_value.reset();
    }
    RowVerdict verdict = outline.analyse_rows(question);
    if (verdict.finding == RowVerdict::Finding::Right) return {mask, std::move(question), std::move(verdict)};
    if (!first_refusal) first_refusal = std::move(verdict);
  }
  return {.verdict = first_refusal.value_or(RowVerdict{.reason = "no input is a mask with a free batch and length"})};
}

}  // namespace whimbrel
