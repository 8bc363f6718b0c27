#include "session/loading/session_outline.h"

#include "model/onnx/build_graph.h"
#include "session/loading/custom_operators.h"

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
