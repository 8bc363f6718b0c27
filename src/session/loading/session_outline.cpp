#include "session/loading/session_outline.h"

#include "model/onnx/build_graph.h"
#include "session/loading/custom_operators.h"

namespace whimbrel {

RowQuestion padding_question(const std::vector<ValueInfo>& inputs) {
  RowQuestion question{.pads = true};
  for (const ValueInfo& input : inputs) {
    RowQuestion::Input& padded = question.inputs.emplace_back();
    const bool has_length = input.shape && input.shape->size() > 1 && (*input.shape)[1].size < 0;
    for (int axis = 1; has_length && axis < std::ssize(*input.shape); ++axis) {
      const Dimension& size = (*input.shape)[axis];
      if (axis == 1 || (size.size < 0 && !size.name.empty() && size.name == (*input.shape)[1].name))
        padded.length_axes.push_back(axis);
    }
  }
  return question;
}

}  // namespace whimbrel

namespace whimbrel::detail {

RowVerdict SessionOutline::analyse_rows(RowQuestion question) const {
  question.per_row_quantization = options_.per_row_quantization;
  const SessionOperators operators(options_);
  try {
    const std::unique_ptr<Graph> graph = build_graph(model_, {}, options_.limits);
    operators.claim_nodes(*graph);
    return whimbrel::analyse_rows(*graph, question, operators.registry(), options_.limits);
  } catch (const Error& cause) {
    // A provider with a runtime of its own may run what the engine cannot read.
    return {.reason = fmt::format("the graph cannot be analysed: {}", cause.what())};
  }
}

bool SessionOutline::shares_quantization_range() const {
  const SessionOperators operators(options_);
  const std::unique_ptr<Graph> graph = build_graph(model_, {}, options_.limits);
  operators.claim_nodes(*graph);
  return whimbrel::shares_quantization_range(*graph, options_.per_row_quantization, operators.registry(),
                                             options_.limits);
}

}  // namespace whimbrel::detail
