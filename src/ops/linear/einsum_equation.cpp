#include "ops/linear/einsum_equation.h"

#include <algorithm>

namespace whimbrel {
namespace {

constexpr char kEllipsis = '.';
// The labels of the ellipsis count up to this one.
constexpr int kLastHiddenLabel = 'A' - 1;

bool has_ellipsis(const std::string& term) { return term.find(kEllipsis) != std::string::npos; }

std::string spell_out(std::string term, int64_t hidden) {
  if (!has_ellipsis(term)) return term;
  std::string labels;
  for (int64_t back = hidden; back-- > 0;) labels += static_cast<char>(kLastHiddenLabel - back);
  return term.replace(term.find(kEllipsis), 1, labels);
}

}  // namespace

EinsumEquation::EinsumEquation(std::string text, int operands) : text_(std::move(text)) {
  std::erase(text_, ' ');
  const size_t arrow = text_.find("->");
  const std::string_view left = std::string_view(text_).substr(0, arrow);
  std::string all;
  for (size_t start = 0; start <= left.size();) {
    const size_t comma = std::min(left.find(',', start), left.size());
    written_.inputs.push_back(read_term(left.substr(start, comma - start)));
    all += written_.inputs.back();
    start = comma + 1;
  }
  if (written_.inputs.size() != operands) refuse(fmt::format("it does not have {} operands", operands));

  std::string& output = written_.output;
  if (arrow == std::string::npos) {
    output = kEllipsis;
    for (char label = 'A'; label <= 'z'; ++label)
      if (std::count(all.begin(), all.end(), label) == 1) output += label;
    return;
  }
  output = read_term(std::string_view(text_).substr(arrow + 2));
  for (const char label : output) {
    if (output.find(label) != output.rfind(label)) refuse("the output repeats a label");
    if (label != kEllipsis && all.find(label) == std::string::npos) refuse("the output has a label that no input has");
  }
}

std::string EinsumEquation::read_term(std::string_view term) const {
  std::string labels;
  for (size_t i = 0; i < term.size(); ++i) {
    const char label = term[i];
    if (term.substr(i, 3) == "..." && !has_ellipsis(labels)) {
      i += 2;
    } else if ((label < 'a' || label > 'z') && (label < 'A' || label > 'Z')) {
      refuse("a term is letters and at most one ellipsis");
    }
    labels += label;
  }
  return labels;
}

void EinsumEquation::refuse(std::string_view reason) const {
  fail(ErrorCode::InvalidModel, "the equation '{}' is invalid: {}", printable(text_), reason);
}

EinsumTerms EinsumEquation::terms(const Shape& ranks) const {
  EinsumTerms terms;
  int64_t most_hidden = 0;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const std::string& term = written_.inputs[i];
    const int64_t hidden = ranks[i] - static_cast<int64_t>(term.size()) + (has_ellipsis(term) ? 1 : 0);
    if (hidden < 0 || hidden > (has_ellipsis(term) ? kLastHiddenLabel : 0)) {
      fail(ErrorCode::InvalidArgument, "input {} has rank {}, which does not fit the equation '{}'", i, ranks[i],
           text_);
    }
    most_hidden = std::max(most_hidden, hidden);
    terms.inputs.push_back(spell_out(term, hidden));
  }
  terms.output = spell_out(written_.output, most_hidden);
  return terms;
}

}  // namespace whimbrel
