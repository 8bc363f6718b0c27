#pragma once

#include "ops/call.h"

namespace whimbrel {

// The positions of a [batch, length, ...] value that are worth computing: one range for each item of the batch. Their
// packed form is [1, total, ...]. Between nodes it is an int64 tensor, which is empty when nothing is left out; packed
// values then are the plain ones.
class RowRanges {
 public:
  // The length, then a start and an end for each item.
  explicit RowRanges(const Tensor& tensor) : numbers_(tensor.values<int64_t>()) {}

  static void write(Call& io, int64_t length, const Shape& starts_and_ends) {
    auto* numbers = io.allocate_output(0, ElementType::Int64, {1 + std::ssize(starts_and_ends)}).data<int64_t>();
    numbers[0] = length;
    std::copy(starts_and_ends.begin(), starts_and_ends.end(), numbers + 1);
  }
  static void write_all(Call& io) { io.allocate_output(0, ElementType::Int64, {0}); }

  bool is_all() const { return numbers_.empty(); }
  int64_t batch() const { return std::ssize(numbers_) / 2; }
  int64_t length() const { return numbers_[0]; }
  int64_t start(int64_t item) const { return numbers_[1 + 2 * item]; }
  int64_t count(int64_t item) const { return numbers_[2 + 2 * item] - start(item); }

  // Where each item starts in the packed form, and then the total.
  Shape offsets() const {
    Shape sums{0};
    for (int64_t item = 0; item < batch(); ++item) sums.push_back(sums.back() + count(item));
    return sums;
  }

 private:
  std::span<const int64_t> numbers_;
};

}  // namespace whimbrel
