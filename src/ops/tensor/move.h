// Moves elements of any type, strings and packed ones included, between two tensors of that type.
#pragma once

#include <cstring>

#include "cpu/move/walk.h"
#include "ops/operator.h"

namespace whimbrel {

class Mover {
 public:
  Mover(const Tensor& source, Tensor& target);

  // Copies `count` adjacent elements. Positions count elements.
  void copy(int64_t from, int64_t to, int64_t count = 1) const {
    if (size_ == 0) return copy_specially(from, to, count);
    const int64_t bytes = count * size_;
    const auto move = [&](size_t length) { std::memcpy(target_ + to * size_, source_ + from * size_, length); };
    // With a constant length it is one instruction.
    if (bytes == 4) return move(4);
    if (bytes == 8) return move(8);
    if (bytes == 2) return move(2);
    if (bytes == 1) return move(1);
    if (bytes != 0) move(bytes);
  }

  // From array 1 of the walk to array 0.
  void copy(const cpu::Walk& walk, int64_t from, int64_t to, const Compute& compute) const;

  // Copies a box of `sizes` between positions with the given strides.
  void copy_box(const Shape& sizes, int64_t from, const Shape& from_strides, int64_t to, const Shape& to_strides,
                const Compute& compute) const;

  // For parallel_ranges over items of `length` elements. Packed elements share bytes, so one thread takes them all.
  int64_t grain(int64_t length) const { return bits_ < 8 ? INT64_MAX : cpu::rows_per_grain(length); }

 private:
  void copy_specially(int64_t from, int64_t to, int64_t count) const;

  const char* source_;
  char* target_;
  int bits_;
  // 0 for elements that are not plain bytes.
  int64_t size_;
  // Where the characters of strings are counted.
  Arena* counter_;
};

// Repeats the first element of `value`.
void fill_with(const Tensor& value, Tensor& target, const Compute& compute);
// With zeros, false or empty strings.
void fill_zeros(Tensor& target);

// Output 0 as a copy of input 0, which is free where the two share memory.
Tensor& output_as_copy(Call& io);

// Makes output 0 the elements of `source` from `first` on, without a copy. False where that cannot be done.
bool try_view(Call& io, int output, const Tensor& source, int64_t first);

[[noreturn]] void index_out_of_range(int64_t index, int64_t size);

// An index counted from the front.
inline int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) index_out_of_range(index, size);
  return index < 0 ? index + size : index;
}

// An int32 or int64 input, as int64.
Tensor index_input(const Call& io, int index);

// An input that holds sizes. At load, one whose length is known but not its contents gives unknown ones.
Dims sizes_input(const Inference& io, int index);

// A requested size: an error if it is negative, and unknown if it may be.
Dim checked_size(Dim size);

}  // namespace whimbrel
