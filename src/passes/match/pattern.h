#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "model/graph/builder.h"

// The one matcher that fusions share. A pattern is a formula over float32 values. Chains of Add and of Mul match in
// any order and grouping, with their scalar constants combined, and a division by a scalar counts as a product.
namespace whimbrel {

class Pattern {
 public:
  struct Term;

  // A scalar constant near this value.
  Pattern(double value);  // NOLINT: implicit
  explicit Pattern(std::shared_ptr<const Term> term) : term_(std::move(term)) {}

  const Term* term() const { return term_.get(); }

 private:
  std::shared_ptr<const Term> term_;
};

// Any value, and the same one wherever this pattern recurs.
Pattern any();
// Any scalar constant. In a sum or product it stands for all of the chain's scalars, and so also for none.
Pattern number();
// A node whose first inputs match.
Pattern op(std::string_view name, std::initializer_list<Pattern> inputs);

Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
inline Pattern operator-(const Pattern& a, const Pattern& b) { return op("Sub", {a, b}); }
inline Pattern operator/(const Pattern& a, const Pattern& b) { return op("Div", {a, b}); }
inline Pattern operator/(const Pattern& a, double b) { return a * (1 / b); }
// Either; the first is tried first.
Pattern operator|(const Pattern& a, const Pattern& b);

class Match {
 public:
  Match(Graph& graph, Node& root) : graph_(graph), root_(root) {}

  // Null for a part of an alternative that was not taken.
  Edge* operator[](const Pattern& pattern) const;
  // The node that an op() matched, or null.
  Node* node(const Pattern& pattern) const;
  // What a number() matched.
  float value(const Pattern& pattern, float if_unmatched = 1) const;

  Builder builder() const { return {graph_, root_}; }
  Edge* emit(std::string op, const std::vector<Edge*>& inputs, std::vector<Attribute> attributes = {}) const {
    return builder().add(std::move(op), inputs, std::move(attributes));
  }

 private:
  friend class Matcher;
  struct Binding {
    const Pattern::Term* term;
    Edge* edge;
    double value;
  };
  const Binding* find(const Pattern::Term* term) const;

  Graph& graph_;
  Node& root_;
  std::vector<Binding> bindings_;
  std::vector<Node*> nodes_;
};

// For each match whose inner values nothing else reads, `build` returns the value that takes its place, or returns null
// without building anything to refuse it. A root whose exact values a later node would show is passed over, unless the
// replacement `stays_exact`.
void rewrite(Graph& graph, const Pattern& pattern, FunctionRef<Edge*(const Match&)> build, bool stays_exact = false);

}  // namespace whimbrel
