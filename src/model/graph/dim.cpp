#include "model/graph/dim.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace whimbrel {
namespace {

// Symbols in ascending order, with repeats for powers.
using Monomial = std::vector<int>;
using Polynomial = std::map<Monomial, int64_t>;

// Real shapes stay far below these; past them a dimension is simply unknown.
constexpr size_t kMostTerms = 8;
constexpr size_t kHighestDegree = 8;
constexpr size_t kLongestName = 80;
constexpr size_t kMostJoined = 16;

using Sizes = std::set<const Dim::Expression*>;

}  // namespace

struct Dim::Expression {
  Symbols::Table* table = nullptr;
  const Polynomial* terms = nullptr;
};

struct Symbols::Table {
  std::vector<std::string> names;
  std::map<Polynomial, Dim::Expression> expressions;
  std::map<std::pair<const Dim::Expression*, int64_t>, Dim> quotients;
  // For each symbol that stands for a quotient or a broadcast: its operands.
  std::map<int, std::vector<Dim>> operands;
  // The broadcasts by the sizes that they join, none of which is a broadcast itself, and the reverse.
  std::map<Sizes, Dim> broadcasts;
  std::map<const Dim::Expression*, Sizes> joined;
  std::set<int> positive;

  Dim intern(Polynomial terms) {
    std::erase_if(terms, [](const auto& term) { return term.second == 0; });
    if (terms.empty()) return 0;
    if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
    const auto too_high = [](const auto& term) { return term.first.size() > kHighestDegree; };
    if (terms.size() > kMostTerms || std::any_of(terms.begin(), terms.end(), too_high)) return Dim::unknown();
    const auto entry = expressions.try_emplace(std::move(terms)).first;
    entry->second = {this, &entry->first};
    return wrap(&entry->second);
  }

  Dim fresh(std::string name) {
    const int symbol = static_cast<int>(names.size());
    names.push_back(name.empty() || name.size() > kLongestName ? "d" + std::to_string(symbol) : std::move(name));
    return intern({{{symbol}, 1}});
  }
};

namespace {

constexpr Dim::Expression kUnknown;

Polynomial terms_of(Dim dim) { return dim.is_number() ? Polynomial{{{}, dim.number()}} : *dim.identity()->terms; }

// The table for a result, or null if the result is unknown.
Symbols::Table* table_for(Dim a, Dim b, char operation) {
  if (a.is_number() && b.is_number()) fail(ErrorCode::LimitExceeded, "the size {} {} {} overflows", a, operation, b);
  if (a.is_unknown() || b.is_unknown()) return nullptr;
  return (a.is_number() ? b : a).identity()->table;
}

std::optional<Polynomial> divide_exactly(const Polynomial& dividend, const Polynomial& divisor) {
  const auto& [symbols, factor] = *divisor.begin();
  if (divisor.size() != 1 || factor <= 0) return std::nullopt;
  Polynomial quotient;
  for (const auto& [monomial, coefficient] : dividend) {
    Monomial rest;
    std::set_difference(monomial.begin(), monomial.end(), symbols.begin(), symbols.end(), std::back_inserter(rest));
    if (coefficient % factor != 0 || rest.size() + symbols.size() != monomial.size()) return std::nullopt;
    quotient[rest] = coefficient / factor;
  }
  return quotient;
}

// Gathers the size and, as far as it is a product or a broadcast, its parts: it is 0 just when one of those is. Sizes
// that are never 0 are left out.
void gather_factors(const Dim::Expression* size, Sizes& factors) {
  Symbols::Table& table = *size->table;
  const Polynomial& terms = *size->terms;
  const auto is_positive = [&](const auto& term) {
    return std::ranges::all_of(term.first, [&](int symbol) { return table.positive.contains(symbol); });
  };
  if (std::ranges::all_of(terms, [](const auto& term) { return term.second > 0; }) &&
      std::ranges::any_of(terms, is_positive))
    return;
  if (!factors.insert(size).second) return;
  const auto& [symbols, coefficient] = *terms.begin();
  if (const auto joined = table.joined.find(size); joined != table.joined.end()) {
    for (const Dim::Expression* part : joined->second) gather_factors(part, factors);
  } else if (terms.size() == 1 && (symbols.size() > 1 || coefficient != 1)) {
    for (const int symbol : symbols) gather_factors(table.intern({{{symbol}, 1}}).identity(), factors);
  }
}

// Whether gather_factors() does not take it apart.
bool is_irreducible(const Dim::Expression* size) {
  const Polynomial& terms = *size->terms;
  if (terms.size() > 1) return true;
  return terms.begin()->first.size() == 1 && terms.begin()->second == 1 && !size->table->joined.contains(size);
}

}  // namespace

Symbols::Symbols() : table_(std::make_unique<Table>()) {}
Symbols::~Symbols() = default;

Dim Symbols::fresh(std::string name) { return table_->fresh(std::move(name)); }

Dim Symbols::fresh_positive(std::string name) {
  table_->positive.insert(static_cast<int>(table_->names.size()));
  return fresh(std::move(name));
}

Dim Symbols::wrap(const Dim::Expression* expression) {
  Dim dim;
  dim.expression_ = expression;
  return dim;
}

Dim Dim::unknown() { return Symbols::wrap(&kUnknown); }
bool Dim::is_unknown() const { return expression_ == &kUnknown; }

Dim Dim::add(Dim a, Dim b) {
  Symbols::Table* table = table_for(a, b, '+');
  if (table == nullptr) return unknown();
  Polynomial sum = terms_of(a);
  for (const auto& [monomial, coefficient] : terms_of(b)) {
    if (__builtin_add_overflow(sum[monomial], coefficient, &sum[monomial])) return unknown();
  }
  return table->intern(std::move(sum));
}

Dim Dim::multiply(Dim a, Dim b) {
  Symbols::Table* table = table_for(a, b, '*');
  if (table == nullptr) return unknown();
  Polynomial result;
  for (const auto& left : terms_of(a)) {
    for (const auto& right : terms_of(b)) {
      Monomial both;
      std::merge(left.first.begin(), left.first.end(), right.first.begin(), right.first.end(),
                 std::back_inserter(both));
      int64_t term = 0;
      int64_t& total = result[both];
      if (__builtin_mul_overflow(left.second, right.second, &term) || __builtin_add_overflow(total, term, &total)) {
        return unknown();
      }
    }
  }
  return table->intern(std::move(result));
}

Dim Dim::divide(Dim a, Dim b) {
  if (b == 0) fail(ErrorCode::InvalidArgument, "the size {} is divided by zero", a);
  if (b == -1) return a * -1;
  if (a.is_number() && b.is_number()) return a.number_ / b.number_;
  Symbols::Table* table = table_for(a, b, '/');
  if (table == nullptr) return unknown();
  if (auto quotient = divide_exactly(terms_of(a), terms_of(b))) return table->intern(std::move(*quotient));
  // A symbol stands for a size, so a quotient that may be negative cannot be one.
  if (!b.is_number() || b.number_ < 0 || !never_negative(a)) return unknown();
  const auto [entry, is_new] = table->quotients.try_emplace({a.expression_, b.number_});
  if (is_new) {
    table->operands.emplace(table->names.size(), std::vector{a});
    entry->second = table->fresh(fmt::format("floor(({})/{})", a, b));
  }
  return entry->second;
}

bool never_negative(Dim dim) {
  if (dim.is_unknown()) return false;
  const Polynomial terms = terms_of(dim);
  return std::all_of(terms.begin(), terms.end(), [](const auto& term) { return term.second >= 0; });
}

Dim broadcast_symbols(Dim a, Dim b) {
  Symbols::Table* table = table_for(a, b, '|');
  if (table == nullptr) return Dim::unknown();
  Sizes sizes;
  for (const Dim size : {a, b}) {
    const auto joined = table->joined.find(size.identity());
    sizes.merge(joined != table->joined.end() ? Sizes(joined->second) : Sizes{size.identity()});
  }
  if (sizes.size() > kMostJoined) return Dim::unknown();
  const auto [entry, is_new] = table->broadcasts.try_emplace(sizes);
  if (is_new) {
    table->operands.emplace(table->names.size(), std::vector{a, b});
    entry->second = table->fresh({});
    table->joined.emplace(entry->second.identity(), sizes);
  }
  return entry->second;
}

bool zero_implies(Dim a, Dim b) {
  if (a.is_number() || a.is_unknown()) return b == 0 || (a.is_number() && a != 0);
  if (!b.is_number() && !b.is_unknown() && divide_exactly(*b.identity()->terms, *a.identity()->terms)) return true;
  Sizes causes;
  Sizes factors;
  gather_factors(a.identity(), causes);
  if (!b.is_number() && !b.is_unknown()) gather_factors(b.identity(), factors);
  return b == 0 || std::ranges::all_of(
                       causes, [&](const auto* cause) { return factors.contains(cause) || !is_irreducible(cause); });
}

bool mentions(Dim dim, Dim symbol) {
  if (dim.is_number() || dim.is_unknown()) return false;
  const int wanted = symbol.identity()->terms->begin()->first.front();
  const std::map<int, std::vector<Dim>>& operands = dim.identity()->table->operands;
  // Expressions may nest deeply and share operands, so each symbol is visited once.
  std::set<int> seen;
  for (std::vector<Dim> open{dim}; !open.empty();) {
    const Polynomial& terms = *open.back().identity()->terms;
    open.pop_back();
    for (const auto& term : terms) {
      for (const int factor : term.first) {
        if (factor == wanted) return true;
        if (operands.contains(factor) && seen.insert(factor).second)
          open.insert(open.end(), operands.at(factor).begin(), operands.at(factor).end());
      }
    }
  }
  return false;
}

Dim product(const Dim* first, const Dim* last) {
  Dim result = 1;
  for (; first != last; ++first) result = result * *first;
  return result;
}

Shape to_shape(const Dims& dims) {
  Shape shape(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) shape[i] = dims[i].number();
  return shape;
}

bool all_numbers(const Dims& dims) {
  return std::all_of(dims.begin(), dims.end(), [](Dim dim) { return dim.is_number(); });
}

std::string to_string(Dim dim) {
  if (dim.is_number()) return std::to_string(dim.number());
  if (dim.is_unknown()) return "?";
  std::string text;
  const Polynomial& terms = *dim.identity()->terms;
  for (auto term = terms.rbegin(); term != terms.rend(); ++term) {
    std::string factors = term->second == 1 && !term->first.empty() ? "" : std::to_string(term->second);
    for (const int symbol : term->first) factors += (factors.empty() ? "" : "*") + dim.identity()->table->names[symbol];
    text += (text.empty() || term->second < 0 ? "" : "+") + factors;
  }
  return text;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i == 0 ? "" : ", ") + to_string(dims[i]);
  return text + "]";
}

}  // namespace whimbrel
