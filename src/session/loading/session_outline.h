#pragma once

#include "model/onnx/model.h"
#include "passes/batching/row_analysis.h"
#include "whimbrel/session.h"

namespace whimbrel::detail {

// Answers questions about the structure of a session's model, whatever its provider and its load mode. Each takes about
// as long as a load without weights.
class SessionOutline {
 public:
  explicit SessionOutline(const Session& session);

  RowVerdict analyse_rows(RowQuestion question) const;
  bool shares_quantization_range() const;

 private:
  const Model& model_;
  const SessionOptions& options_;
};

}  // namespace whimbrel::detail
