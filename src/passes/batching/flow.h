#pragma once

#include <bitset>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/graph/graph.h"

// How a value in a batch relates to the same value when one request runs alone. Unless an obstacle says otherwise,
// the request's own rows and positions of the first are the second.
namespace whimbrel::batching {

// What padded positions hold.
struct Fill {
  enum class Kind {
    Ordinary,  // Some finite numbers, as real positions have.
    Exact,     // `value`.
    Masked,    // A score plus `value`, which is so low that a softmax gives it no weight.
    Wild,      // Perhaps infinities or NaN.
  };

  Kind kind = Kind::Ordinary;
  double value = 0;
  // The graph's inputs whose padding it comes from. The last bit stands for all later ones too.
  std::bitset<64> sources = {};
  // Whether it is part of a mask that differs between queries.
  bool differs_by_query = false;

  static Fill exact(double value) { return {Kind::Exact, value}; }
  bool is(double number) const { return kind == Kind::Exact && value == number; }
  bool is_masked() const;
  bool is_finite() const;
  // A copy that keeps `sources` and has another kind and value.
  Fill as(Kind other, double number = 0) const { return {other, number, sources, differs_by_query}; }
};

enum class Role { Rows, Length };

// The rows or the length of the batch, as all or a factor of one axis: a Reshape may merge them with heads, say.
struct Part {
  int axis = 0;
  Role role = Role::Rows;
  // The product of the factors before it in its axis.
  Dim outer = 1;
  // For Length.
  Fill padding = {};
  // Whether the value only repeats along it.
  bool is_uniform = false;
};

// An index that is made by counting: the row's number times `per_row`, plus a rest from 0 up to before `bound`.
struct Coordinate {
  Dim per_row = 0;
  Dim bound = 1;
  // Whether the rest is the position along the length.
  bool is_position = false;
};

struct Obstacle {
  // Null if it lies in an input or an output.
  const Node* node = nullptr;
  std::string reason;
  // True if batching is known to change a result. False if the analysis merely could not prove that it does not.
  bool is_certain = false;
};

struct Flow {
  // In the order of memory, outermost first. A value without any is the same for every request.
  std::vector<Part> parts = {};
  // The value of all elements, if they have one.
  std::optional<double> everywhere = std::nullopt;
  // One for all elements, or one for each place of the last axis, as GatherND takes them.
  std::vector<std::optional<Coordinate>> coordinates = {};
  // Whether it holds the batch's sizes or its rows' numbers, which are other ones for a request alone. Such a value is
  // good as a shape or an index, and not as data.
  bool is_relative = false;
  // For the sum of a mask along the length, which never reaches into the padding: that mask's padding.
  std::optional<Fill> counted = std::nullopt;
  std::optional<Obstacle> obstacle = std::nullopt;

  bool is_shared() const { return parts.empty() && !is_relative && !obstacle; }
  std::vector<Part> parts_on(int axis) const;
};

// The sizes that a batch changes.
struct BatchSizes {
  Dim rows;
  // Only where requests are padded.
  std::optional<Dim> length;

  Dim of(Role role) const { return role == Role::Rows ? rows : length.value_or(1); }
  bool vary(Dim size) const { return mentions(size, rows) || (length && mentions(size, *length)); }
};

// a / b, if that leaves no remainder in any run.
std::optional<Dim> exact_quotient(Dim a, Dim b);

// The value of a constant with one element of a type that is a number or a truth value.
std::optional<double> number_in(const Tensor& tensor);

}  // namespace whimbrel::batching
