#include "ops/operator.h"

namespace whimbrel {

void Call::execute(const Operator& op, bool infer) {
  for (Facts& facts : outputs_) {
    facts.kind = ValueKind::None;
    facts.type = ElementType::Undefined;
    facts.shape.reset();
  }
  if (!infer) return op.run(*this);
  op.infer(*this);
  bool has_work = false;
  for (int i = 0; i < outputs(); ++i) {
    if (!has_output(i)) continue;
    if (outputs_[i].kind == ValueKind::None) fail(ErrorCode::InvalidModel, "the operator has no output {}", i);
    has_work = has_work || !inferred_empty(i);
  }
  if (has_work) op.run(*this);
  for (int i = 0; i < outputs(); ++i) {
    if (!has_output(i) || site_.outputs[i].value->kind() != ValueKind::None) continue;
    if (!inferred_empty(i)) fail(ErrorCode::InvalidModel, "the operator has no output {}", i);
    output(i);
  }
}

}  // namespace whimbrel
