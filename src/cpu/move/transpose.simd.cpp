#include "cpu/move/transpose.h"

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

void copy_rows(const char* source, char* target, const WalkBlock& block, int64_t size) {
  constexpr int64_t kVector = sizeof(Vec);
  const int64_t bytes = block.columns.size * size;
  // For short rows, such as an attention head's, a call of memcpy costs more than the copy.
  const bool by_vectors = bytes >= kVector && bytes <= 1024;
  const bool by_mask = kLanes == 16 && bytes < kVector && bytes % 4 == 0;
  const int64_t source_step = block.rows.step[1] * size;
  const int64_t target_step = block.rows.step[0] * size;
  for (int64_t row = 0, rows = block.rows.size; row < rows; ++row) {
    const char* from = source + row * source_step;
    char* to = target + row * target_step;
    if (by_vectors) {
      for (int64_t i = 0; i + kVector < bytes; i += kVector) std::memcpy(to + i, from + i, kVector);
      std::memcpy(to + bytes - kVector, from + bytes - kVector, kVector);
    } else if (by_mask) {
      store_partial(reinterpret_cast<float*>(to), load_partial(from, bytes / 4), bytes / 4);
    } else {
      std::memcpy(to, from, bytes);
    }
  }
}

// For an element size that divides a vector's.
void fill_rows(const char* source, char* target, const WalkBlock& block, int64_t size) {
  const int64_t bytes = block.columns.size * size;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    char pattern[sizeof(Vec)];
    const char* from = source + row * block.rows.step[1] * size;
    if (size == 4) {
      int32_t value = 0;
      std::memcpy(&value, from, 4);
      const IntVec repeated = splat_int(value);
      std::memcpy(pattern, &repeated, sizeof pattern);
    } else {
      for (size_t i = 0; i < sizeof pattern; ++i) pattern[i] = from[i & (size - 1)];
    }
    char* to = target + row * block.rows.step[0] * size;
    int64_t i = 0;
    for (; i + sizeof pattern <= bytes; i += sizeof pattern) std::memcpy(to + i, pattern, sizeof pattern);
    std::memcpy(to + i, pattern, bytes - i);
  }
}

// kSize is 0 for a size that only the run knows.
template <int64_t kSize>
void copy_singly(const char* source, char* target, const WalkBlock& block, int64_t any_size) {
  const int64_t size = kSize != 0 ? kSize : any_size;
  const bool rows_inside = block.columns.size < 8 && block.rows.size > block.columns.size;
  const Axis outer = rows_inside ? block.columns : block.rows;
  const Axis inner = rows_inside ? block.rows : block.columns;
  for (int64_t i = 0; i < outer.size; ++i) {
    const char* from = source + i * outer.step[1] * size;
    char* to = target + i * outer.step[0] * size;
    for (int64_t j = 0; j < inner.size; ++j) {
      std::memcpy(to + j * inner.step[0] * size, from + j * inner.step[1] * size, size);
    }
  }
}

// The source is contiguous along the block's rows, and the target along its columns.
void transpose_words(const float* source, float* target, const WalkBlock& block) {
  const int64_t source_step = block.columns.step[1];
  const int64_t target_step = block.rows.step[0];
  for (int64_t row = 0; row < block.rows.size; row += kLanes) {
    const int64_t height = block.rows.size - row < kLanes ? block.rows.size - row : kLanes;
    for (int64_t column = 0; column < block.columns.size; column += kLanes) {
      const int64_t width = block.columns.size - column < kLanes ? block.columns.size - column : kLanes;
      const float* from = source + column * source_step + row;
      float* to = target + row * target_step + column;
      Vec square[kLanes];
      if (height == kLanes && width == kLanes) {
        WHIMBREL_UNROLL
        for (int i = 0; i < kLanes; ++i) square[i] = load(from + i * source_step);
        transpose(square);
        WHIMBREL_UNROLL
        for (int i = 0; i < kLanes; ++i) store(to + i * target_step, square[i]);
        continue;
      }
      WHIMBREL_UNROLL
      for (int i = 0; i < kLanes; ++i) square[i] = i < width ? load_up_to(from + i * source_step, height) : Vec{};
      transpose(square);
      WHIMBREL_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < height) store_up_to(to + i * target_step, square[i], width);
      }
    }
  }
}

}  // namespace

void copy_block(const char* source, char* target, const WalkBlock& block, int64_t size) {
  source += block.start[1] * size;
  target += block.start[0] * size;
  if (block.columns.step[0] == 1) {
    const int64_t step = block.columns.step[1];
    if (step == 1) return copy_rows(source, target, block, size);
    if (step == 0 && block.columns.size >= 16 && 16 % size == 0) return fill_rows(source, target, block, size);
    if (size == 4 && block.rows.step[1] == 1 && block.rows.size >= 4 && block.columns.size >= 4) {
      return transpose_words(reinterpret_cast<const float*>(source), reinterpret_cast<float*>(target), block);
    }
  }
  switch (size) {
    case 1:
      return copy_singly<1>(source, target, block, size);
    case 2:
      return copy_singly<2>(source, target, block, size);
    case 4:
      return copy_singly<4>(source, target, block, size);
    case 8:
      return copy_singly<8>(source, target, block, size);
    default:
      return copy_singly<0>(source, target, block, size);
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(copy_block, void(const char*, char*, const WalkBlock&, int64_t))

void copy_strided(const void* source, void* target, Walk walk, size_t element_size, const Compute& compute) {
  // A transposition reads a cache line for each column, and those of 128 columns stay in L1 for the next rows.
  constexpr int64_t kTransposedColumns = 128;
  const Axis* columns = walk.innermost();
  const bool transposes = columns != nullptr && columns->step[1] != 0 && walk.make_rows_contiguous_in(1);
  const auto kernel = WHIMBREL_SIMD_PICK(copy_block);
  const auto copy = [&](const WalkBlock& block) {
    kernel(static_cast<const char*>(source), static_cast<char*>(target), block, static_cast<int64_t>(element_size));
  };
  walk.for_each_block(compute, copy, kStreamGrain, transposes ? kTransposedColumns : kStreamGrain);
}

Walk transposing_walk(const Shape& source_shape, const Shape& permutation) {
  Shape shape;
  for (const int64_t axis : permutation) shape.push_back(source_shape[axis]);
  const Shape from = dense_strides(source_shape);
  const Shape to = dense_strides(shape);
  Walk walk;
  for (size_t axis = 0; axis < shape.size(); ++axis) walk.add_axis(shape[axis], {to[axis], from[permutation[axis]]});
  return walk;
}

void transpose(const void* source, void* target, const Shape& source_shape, const Shape& permutation,
               size_t element_size, const Compute& compute) {
  copy_strided(source, target, transposing_walk(source_shape, permutation), element_size, compute);
}

}  // namespace whimbrel::cpu
#endif
