#pragma once

#include <string>
#include <vector>

#include "ops/operator.h"

namespace whimbrel {

// An Einsum equation for operands of known ranks: a label for each axis. The axes of the ellipsis have labels of their
// own, which sort before the letters.
struct EinsumTerms {
  std::vector<std::string> inputs;
  std::string output;
};

class EinsumEquation {
 public:
  EinsumEquation(std::string text, int operands);

  EinsumTerms terms(const Shape& ranks) const;

 private:
  std::string read_term(std::string_view term) const;
  [[noreturn]] void refuse(std::string_view reason) const;

  std::string text_;
  // An ellipsis is one dot here.
  EinsumTerms written_;
};

}  // namespace whimbrel
