#include "passes/match/pattern.h"

#include <algorithm>
#include <cmath>

#include "passes/analysis/edges.h"
#include "passes/analysis/exactness.h"

namespace whimbrel {

struct Pattern::Term {
  enum class Kind { Any, Fixed, Number, Op, Sum, Product, Either };

  Kind kind;
  std::string_view op = {};
  // For a sum or product, only the operands that are not scalar constants.
  std::vector<Pattern> operands = {};
  // The constant that must match: of a Fixed term, or of all the scalars of a sum or product folded together. Unused if
  // `free_number` captures those.
  double value = 0;
  const Term* free_number = nullptr;
};

namespace {

using Term = Pattern::Term;
using Kind = Term::Kind;

// Exporters round constants to float32, and people type 0.797884 for the square root of 2/pi.
constexpr double kTolerance = 2e-6;
// The most scalars in one chain.
constexpr int kMostScalars = 3;

Pattern make(Term term) { return Pattern(std::make_shared<const Term>(std::move(term))); }
bool near(double actual, double wanted) { return std::abs(actual - wanted) <= kTolerance * std::abs(wanted); }
double neutral(Kind chain) { return chain == Kind::Sum ? 0 : 1; }
double combine(Kind chain, double a, double b) { return chain == Kind::Sum ? a + b : a * b; }

Pattern chain(Kind kind, std::initializer_list<Pattern> parts) {
  Term result{.kind = kind, .value = neutral(kind)};
  for (const Pattern& part : parts) {
    const Term& term = *part.term();
    if (term.kind == Kind::Number) {
      result.free_number = &term;
    } else if (term.kind == kind || term.kind == Kind::Fixed) {
      result.operands.insert(result.operands.end(), term.operands.begin(), term.operands.end());
      result.value = combine(kind, result.value, term.value);
      if (term.free_number != nullptr) result.free_number = term.free_number;
    } else {
      result.operands.push_back(part);
    }
  }
  return make(std::move(result));
}

}  // namespace

Pattern::Pattern(double value) : Pattern(make({.kind = Kind::Fixed, .value = value})) {}
Pattern any() { return make({Kind::Any}); }
Pattern number() { return make({Kind::Number}); }
Pattern op(std::string_view name, std::initializer_list<Pattern> inputs) { return make({Kind::Op, name, inputs}); }
Pattern operator+(const Pattern& a, const Pattern& b) { return chain(Kind::Sum, {a, b}); }
Pattern operator*(const Pattern& a, const Pattern& b) { return chain(Kind::Product, {a, b}); }
Pattern operator|(const Pattern& a, const Pattern& b) { return make({Kind::Either, {}, {a, b}}); }

const Match::Binding* Match::find(const Term* term) const {
  const auto found = std::find_if(bindings_.begin(), bindings_.end(), [&](const Binding& b) { return b.term == term; });
  return found == bindings_.end() ? nullptr : &*found;
}

Edge* Match::operator[](const Pattern& pattern) const {
  const Binding* binding = find(pattern.term());
  return binding == nullptr ? nullptr : binding->edge;
}

Node* Match::node(const Pattern& pattern) const {
  const Edge* edge = (*this)[pattern];
  return edge == nullptr ? nullptr : edge->producer;
}

float Match::value(const Pattern& pattern, float if_unmatched) const {
  const Binding* binding = find(pattern.term());
  return binding == nullptr ? if_unmatched : static_cast<float>(binding->value);
}

// Searches by backtracking: each step extends the match, calls `rest`, and undoes its part if that fails.
class Matcher {
 public:
  using Rest = FunctionRef<bool()>;

  explicit Matcher(Match& match) : match_(match) {}

  bool match(const Term& term, Edge* edge, Rest rest) {
    if (edge == nullptr) return false;
    // An exporter may compute a recurring part twice, so only a value and a number must be the same each time.
    const Match::Binding* known = match_.find(&term);
    if (known != nullptr && known->edge == edge) return rest();
    switch (term.kind) {
      case Kind::Any:
        return known == nullptr && bind(term, edge, 0, rest);
      case Kind::Fixed:
        return is_number(edge, term.value) && rest();
      case Kind::Number:
        return known == nullptr && scalar(edge) && bind(term, edge, *scalar(edge), rest);
      case Kind::Either:
        return match(*term.operands[0].term(), edge, rest) || match(*term.operands[1].term(), edge, rest);
      case Kind::Op: {
        Node* node = known == nullptr ? made_by(edge, term.op) : nullptr;
        return node != nullptr &&
               bind(term, edge, 0, [&] { return take(node, [&] { return match_inputs(term, *node, 0, rest); }); });
      }
      default:
        return match_chain({term, {edge}, 0, neutral(term.kind), static_cast<int>(term.operands.size()) + kMostScalars},
                           rest);
    }
  }

  // Whether the matched nodes can all go.
  bool is_closed() const {
    const std::vector<Node*>& nodes = match_.nodes_;
    const auto is_matched = [&](const Node* node) {
      return std::find(nodes.begin(), nodes.end(), node) != nodes.end();
    };
    for (const Node* node : nodes) {
      for (const Edge* edge : node->outputs()) {
        if (edge == nullptr || edge == match_.root_.output()) continue;
        const auto is_inside = [&](const Use& use) { return is_matched(use.node); };
        if (edge->output_uses > 0 || !std::all_of(edge->uses.begin(), edge->uses.end(), is_inside)) return false;
      }
    }
    return is_matched(&match_.root_);
  }

  void replace_by(Edge* result) {
    for (const Node* node : match_.nodes_) result->producer->absorb(*node);
    match_.graph_.replace(match_.root_.output(), result);
    // Erasing them now lets the next match see who really reads a value.
    for (bool progress = true; progress;) {
      progress = std::erase_if(match_.nodes_, [&](Node* node) {
                   const bool unread = node->is_unread();
                   if (unread) match_.graph_.erase(*node);
                   return unread;
                 }) > 0;
    }
  }

 private:
  struct Chain {
    const Term& term;
    detail::InlineVector<Edge*> pending;
    uint32_t matched_operands;
    double scalars;
    int splits_left;
  };

  // An exponent may be an integer.
  static bool is_number(const Edge* edge, double wanted) {
    if (edge->rank() > 1 || !edge->constant || edge->constant->size() != 1) return false;
    const std::optional<Ints> integer = constant_ints(edge);
    return integer ? static_cast<double>(integer->front()) == wanted : scalar(edge) && near(*scalar(edge), wanted);
  }

  bool bind(const Term& term, Edge* edge, double value, Rest rest) {
    match_.bindings_.push_back({&term, edge, value});
    if (rest()) return true;
    match_.bindings_.pop_back();
    return false;
  }

  bool take(Node* node, Rest rest) {
    if (std::find(match_.nodes_.begin(), match_.nodes_.end(), node) != match_.nodes_.end()) return rest();
    match_.nodes_.push_back(node);
    if (rest()) return true;
    match_.nodes_.pop_back();
    return false;
  }

  bool match_inputs(const Term& term, const Node& node, size_t index, Rest rest) {
    if (index == term.operands.size()) return rest();
    return match(*term.operands[index].term(), node.input(index),
                 [&] { return match_inputs(term, node, index + 1, rest); });
  }

  bool match_chain(Chain chain, Rest rest) {
    const Term& term = chain.term;
    if (chain.pending.empty()) {
      if (chain.matched_operands + 1 != 1U << term.operands.size()) return false;
      if (term.free_number == nullptr) return near(chain.scalars, term.value) && rest();
      const Match::Binding* known = match_.find(term.free_number);
      return known != nullptr ? known->value == chain.scalars && rest()
                              : bind(*term.free_number, nullptr, chain.scalars, rest);
    }
    Edge* edge = chain.pending.back();
    chain.pending.pop_back();
    if (split(chain, edge, rest)) return true;
    for (size_t i = 0; i < term.operands.size(); ++i) {
      if ((chain.matched_operands >> i & 1) != 0) continue;
      Chain next = chain;
      next.matched_operands |= 1U << i;
      if (match(*term.operands[i].term(), edge, [&] { return match_chain(next, rest); })) return true;
    }
    return false;
  }

  // Goes on with the inputs of the node that makes `edge`, if that is a link of the chain.
  bool split(Chain chain, const Edge* edge, Rest rest) {
    const Kind kind = chain.term.kind;
    Node* link = made_by(edge, kind == Kind::Sum ? "Add" : "Mul");
    Node* inverse = made_by(edge, kind == Kind::Sum ? "Sub" : "Div");
    Node* node = link != nullptr ? link : inverse;
    if (node == nullptr || chain.splits_left-- == 0) return false;
    for (int i = 0; i < 2; ++i) {
      const std::optional<float> value = scalar_beside(node->input(i), node->input(1 - i));
      if (inverse != nullptr && value.has_value() != (i == 1)) return false;
      if (!value) {
        chain.pending.push_back(node->input(i));
      } else if (inverse == nullptr) {
        chain.scalars = combine(kind, chain.scalars, *value);
      } else {
        chain.scalars = kind == Kind::Sum ? chain.scalars - *value : chain.scalars / *value;
      }
    }
    return take(node, [&] { return match_chain(chain, rest); });
  }

  Match& match_;
};

void rewrite(Graph& graph, const Pattern& pattern, FunctionRef<Edge*(const Match&)> build, bool stays_exact) {
  for (auto next = graph.nodes().begin(); next != graph.nodes().end();) {
    Node& root = *next++;
    if (!is_float(root.output()) || root.output()->readers() == 0 || (keeps_exact(root) && !stays_exact)) continue;
    Match match(graph, root);
    Matcher matcher(match);
    Edge* result = nullptr;
    const auto finish = [&] {
      if (matcher.is_closed()) result = build(match);
      return result != nullptr;
    };
    if (matcher.match(*pattern.term(), root.output(), finish)) matcher.replace_by(result);
  }
}

}  // namespace whimbrel
