#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/fail.h"
#include "whimbrel/shape.h"

namespace whimbrel {

// Thrown when a shape rule needs something that only a run can tell. What the rule has set so far stands.
struct Undecided {};

// A dimension, or an integer of shape arithmetic. In a run it is a number. Before that it may be a polynomial over
// symbols, or unknown. Arithmetic on numbers throws LimitExceeded where it overflows.
class Dim {
 public:
  struct Expression;

  constexpr Dim(int64_t number = 0) : number_(number) {}  // NOLINT: implicit
  static Dim unknown();

  bool is_number() const { return expression_ == nullptr; }
  bool is_unknown() const;
  int64_t number() const {
    if (!is_number()) throw Undecided();
    return number_;
  }
  // The same for equal symbolic dimensions, and null for a number.
  const Expression* identity() const { return expression_; }

  // Whether they are equal in every run. To prove that they never are, see differ().
  friend bool operator==(Dim a, Dim b) {
    return a.expression_ == b.expression_ && (a.is_number() ? a.number_ == b.number_ : !a.is_unknown());
  }
  friend Dim operator+(Dim a, Dim b) {
    int64_t sum = 0;
    return a.is_number() && b.is_number() && !__builtin_add_overflow(a.number_, b.number_, &sum) ? sum : add(a, b);
  }
  friend Dim operator*(Dim a, Dim b) {
    int64_t product = 0;
    const bool plain = a.is_number() && b.is_number() && !__builtin_mul_overflow(a.number_, b.number_, &product);
    return plain ? product : multiply(a, b);
  }
  friend Dim operator-(Dim a, Dim b) { return a + b * -1; }
  // Rounds towards zero. Throws InvalidArgument for a divisor of 0.
  friend Dim operator/(Dim a, Dim b) {
    return a.is_number() && b.is_number() && b.number_ > 0 ? a.number_ / b.number_ : divide(a, b);
  }

 private:
  friend class Symbols;
  static Dim add(Dim a, Dim b);
  static Dim multiply(Dim a, Dim b);
  static Dim divide(Dim a, Dim b);

  int64_t number_;
  const Expression* expression_ = nullptr;
};

using Dims = detail::InlineVector<Dim>;

// Owns the expressions of a graph's symbolic dimensions.
class Symbols {
 public:
  Symbols();
  ~Symbols();

  // A dimension that is equal to no other. The name is only for display: models give one name to unrelated sizes.
  Dim fresh(std::string name = {});
  // The same for a size that is never 0.
  Dim fresh_positive(std::string name);

  struct Table;

 private:
  friend class Dim;
  static Dim wrap(const Dim::Expression* expression);

  std::unique_ptr<Table> table_;
};

// Whether they are unequal in every run.
inline bool differ(Dim a, Dim b) { return a.is_number() && b.is_number() && a.number() != b.number(); }

// Whether a symbolic dimension is a sum of products of sizes, and so is never negative.
bool never_negative(Dim dim);

// What two symbolic sizes broadcast to: one of them, and 0 if either is.
Dim broadcast_symbols(Dim a, Dim b);

// Whether `b` is 0 in every run in which `a` is.
bool zero_implies(Dim a, Dim b);

// Whether a dimension depends on a symbol that Symbols::fresh() gave.
bool mentions(Dim dim, Dim symbol);

Dim product(const Dim* first, const Dim* last);
inline Dim product(const Dims& dims) { return product(dims.begin(), dims.end()); }

inline Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }
// Throws Undecided unless all are numbers.
Shape to_shape(const Dims& dims);
bool all_numbers(const Dims& dims);

std::string to_string(Dim dim);
std::string to_string(const Dims& dims);

}  // namespace whimbrel

template <>
struct fmt::formatter<whimbrel::Dim> : whimbrel::FormatAsText {};
template <>
struct fmt::formatter<whimbrel::Dims> : whimbrel::FormatAsText {};
