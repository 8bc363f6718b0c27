#include "passes/batching/flow.h"

#include <algorithm>
#include <cmath>

#include "base/element_type.h"
#include "cpu/convert/convert.h"

namespace whimbrel::batching {

// Older exports mask with -10000, and so does ONNX Runtime's own Attention.
bool Fill::is_masked() const { return (kind == Kind::Exact || kind == Kind::Masked) && value <= -1e4; }

bool Fill::is_finite() const { return kind != Kind::Wild && std::isfinite(value); }

std::vector<Part> Flow::parts_on(int axis) const {
  std::vector<Part> found;
  std::ranges::copy_if(parts, std::back_inserter(found), [&](const Part& part) { return part.axis == axis; });
  return found;
}

std::optional<Dim> exact_quotient(Dim a, Dim b) {
  if (a == b) return 1;
  if (b == 0) return std::nullopt;
  const Dim quotient = a / b;
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

std::optional<double> number_in(const Tensor& tensor) {
  const ElementType type = tensor.type();
  if (tensor.size() != 1 || type == ElementType::String || type == ElementType::Complex64 ||
      type == ElementType::Complex128)
    return std::nullopt;
  double number = 0;
  cpu::convert_serially(tensor.raw_data(), type, &number, ElementType::Float64, 1);
  return number;
}

}  // namespace whimbrel::batching
