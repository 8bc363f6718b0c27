#pragma once

#include "model/onnx/model.h"
#include "passes/batching/row_analysis.h"
#include "whimbrel/session.h"

namespace whimbrel {

// Asks about padding with zeros. A free second axis is the length, and so is any later one that has the name of such an
// axis, as in a square mask.
RowQuestion padding_question(const std::vector<ValueInfo>& inputs);

}  // namespace whimbrel

namespace whimbrel::detail {

// Answers questions about the structure of a session's model, whatever its provider and its load mode. Each takes about
// as long as a load without weights.
class SessionOutline {
 public:
  explicit SessionOutline(const Session& session);
  SessionOutline(const Model& outline, const SessionOptions& options) : model_(outline), options_(options) {}

  RowVerdict analyse_rows(RowQuestion question) const;
  bool shares_quantization_range() const;

 private:
  const Model& model_;
  const SessionOptions& options_;
};

}  // namespace whimbrel::detail
