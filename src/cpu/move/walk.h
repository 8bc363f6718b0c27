#pragma once

#include <array>
#include <cstdint>

#include "base/threads/compute.h"
#include "whimbrel/shape.h"

namespace whimbrel::cpu {

// Elements of memory-bound work that are worth waking a thread for. It is a multiple of every vector's width.
constexpr int64_t kStreamGrain = 16384;
// The same for strings, each of which takes much longer.
constexpr int64_t kStringGrain = 512;

// How many rows of `length` elements make up a grain.
constexpr int64_t rows_per_grain(int64_t length, int64_t grain = kStreamGrain) {
  return length >= grain ? 1 : grain / (length > 0 ? length : 1);
}

// A position, or a step, in elements, in each of up to four arrays. Array 0 is the one that is written.
using Offsets = std::array<int64_t, 4>;

struct Axis {
  int64_t size = 1;
  Offsets step{};
};

// A two-dimensional piece of a walk.
struct WalkBlock {
  Offsets start{};
  Axis rows;
  Axis columns;

  int64_t row_start(int array, int64_t row) const { return start[array] + row * rows.step[array]; }
};

// Nested loops over several strided arrays at once, with as few axes as the strides allow.
class Walk {
 public:
  Walk() = default;
  // Dense arrays that are broadcast to `shape`, which is that of array 0. In every block the columns of array 0 are
  // adjacent, and those of the others adjacent or all the same element.
  Walk(const Shape& shape, std::initializer_list<const Shape*> inputs);

  // Adds a loop inside those that there are.
  void add_axis(int64_t size, const Offsets& step);

  // Makes an axis along which `array` is contiguous the rows of the blocks, if the columns are not. False if not done.
  bool make_rows_contiguous_in(int array);

  // Where the two innermost axes make only a few elements, makes the longest of the others the rows of the blocks.
  void lengthen_small_blocks();

  const Axis* innermost() const { return axes_.empty() ? nullptr : &axes_.back(); }

  // Covers the walk with blocks of about `grain` elements, and at most `most_columns` columns, on several threads.
  void for_each_block(const Compute& compute, FunctionRef<void(const WalkBlock&)> body, int64_t grain = kStreamGrain,
                      int64_t most_columns = kStreamGrain) const;

 private:
  detail::InlineVector<Axis> axes_;
  int64_t count_ = 1;
};

// The steps along the axes of a dense array.
Shape dense_strides(const Shape& shape);

}  // namespace whimbrel::cpu
