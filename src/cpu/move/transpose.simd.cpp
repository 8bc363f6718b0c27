#include "cpu/move/transpose.h"

#include <algorithm>

#include "base/vectorize.h"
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

// For rows of at least one vector.
template <class T>
void fill_rows(const char* source, char* target, const WalkBlock& block) {
  const int64_t count = block.columns.size;
  for (int64_t row = 0; row < block.rows.size; ++row) {
    T value;
    std::memcpy(&value, source + row * block.rows.step[1] * int64_t{sizeof value}, sizeof value);
    char* to = target + row * block.rows.step[0] * int64_t{sizeof value};
    using Values [[gnu::vector_size(sizeof(Vec))]] = T;
    const Values repeated = value - Values{};
    const int64_t bytes = count * int64_t{sizeof value};
    // The last vector overlaps the one before it.
    for (int64_t i = 0; i + sizeof repeated < bytes; i += sizeof repeated)
      std::memcpy(to + i, &repeated, sizeof repeated);
    std::memcpy(to + bytes - sizeof repeated, &repeated, sizeof repeated);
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

template <class Lanes, int... kLane>
WHIMBREL_INLINE void interleave_halves(Lanes (&square)[sizeof...(kLane)],
                                       std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kSide = sizeof...(kLane);
  Lanes mixed[kSide];
  WHIMBREL_UNROLL
  for (int i = 0; i < kSide / 2; ++i) {
    mixed[2 * i] = __builtin_shufflevector(square[i], square[i + kSide / 2], (kLane / 2 + kLane % 2 * kSide)...);
    mixed[2 * i + 1] =
        __builtin_shufflevector(square[i], square[i + kSide / 2], ((kSide + kLane) / 2 + kLane % 2 * kSide)...);
  }
  WHIMBREL_UNROLL
  for (int i = 0; i < kSide; ++i) square[i] = mixed[i];
}

// As transpose_words, for narrower elements and a block of at least one square of 16 bytes a side. The last square of
// each direction overlaps the one before it.
template <class T>
void transpose_narrow(const char* source, char* target, const WalkBlock& block) {
  using Lanes [[gnu::vector_size(16)]] = T;
  constexpr int64_t kSize = sizeof(T);
  constexpr int64_t kSide = 16 / kSize;
  const int64_t source_step = block.columns.step[1] * kSize;
  const int64_t target_step = block.rows.step[0] * kSize;
  for (int64_t next_row = 0, rows = block.rows.size; next_row < rows; next_row += kSide) {
    const int64_t row = std::min(next_row, rows - kSide);
    for (int64_t next_column = 0, columns = block.columns.size; next_column < columns; next_column += kSide) {
      const int64_t column = std::min(next_column, columns - kSide);
      Lanes square[kSide];
      WHIMBREL_UNROLL
      for (int i = 0; i < kSide; ++i) std::memcpy(&square[i], source + (column + i) * source_step + row * kSize, 16);
      WHIMBREL_UNROLL
      for (int round = 0; round < (kSide == 16 ? 4 : 3); ++round)
        interleave_halves(square, std::make_integer_sequence<int, kSide>{});
      WHIMBREL_UNROLL
      for (int i = 0; i < kSide; ++i) std::memcpy(target + (row + i) * target_step + column * kSize, &square[i], 16);
    }
  }
}

// Every kStep-th element, which the compiler picks with shuffles: a channel of an image, or half of a stride of 2.
template <class T, int kStep>
void copy_every(const char* source, char* target, Axis lines, int64_t count) {
  for (int64_t line = 0; line < lines.size; ++line) {
    const T* from = reinterpret_cast<const T*>(source) + line * lines.step[1];
    T* to = reinterpret_cast<T*>(target) + line * lines.step[0];
    WHIMBREL_VECTORIZE
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * kStep];
  }
}

template <class T, int kColumns>
void interleave(const char* source, char* target, int64_t column_step, int64_t rows) {
  const T* from = reinterpret_cast<const T*>(source);
  T* to = reinterpret_cast<T*>(target);
  WHIMBREL_VECTORIZE
  for (int64_t row = 0; row < rows; ++row) {
    to[row * kColumns] = from[row];
    to[row * kColumns + 1] = from[row + column_step];
    if constexpr (kColumns > 2) to[row * kColumns + 2] = from[row + 2 * column_step];
    if constexpr (kColumns > 3) to[row * kColumns + 3] = from[row + 3 * column_step];
  }
}

template <class T>
void copy_block_of(const char* source, char* target, const WalkBlock& block) {
  constexpr int64_t kSize = sizeof(T);
  const Axis& rows = block.rows;
  const Axis& columns = block.columns;
  const int64_t step = columns.step[1];
  const bool is_aligned = (reinterpret_cast<uintptr_t>(source) | reinterpret_cast<uintptr_t>(target)) % kSize == 0;
  // A few columns whose rows are adjacent in the source: the channels of an image, on their way to the last axis.
  if (columns.step[0] == 1 && rows.step == Offsets{columns.size, 1} && columns.size >= 2 && columns.size <= 4 &&
      kSize <= 4 && is_aligned) {
    return (columns.size == 2   ? interleave<T, 2>
            : columns.size == 3 ? interleave<T, 3>
                                : interleave<T, 4>)(source, target, step, rows.size);
  }
  if (columns.step[0] != 1) return copy_singly<kSize>(source, target, block, kSize);
  if (step == 1 && (columns.size > 4 || columns.size * kSize >= 32 || rows.size <= 4))
    return copy_rows(source, target, block, kSize);
  if (step == 0 && columns.size * kSize >= sizeof(Vec)) return fill_rows<T>(source, target, block);
  if (step >= 2 && step <= 4 && columns.size >= 16 && is_aligned && kSize <= 4) {
    return (step == 2   ? copy_every<T, 2>
            : step == 3 ? copy_every<T, 3>
                        : copy_every<T, 4>)(source, target, rows, columns.size);
  }
  if (rows.step[1] == 1 && step != 1 && std::min(rows.size, columns.size) * kSize >= 16) {
    if constexpr (kSize < 4) return transpose_narrow<T>(source, target, block);
    if (kSize == 4)
      return transpose_words(reinterpret_cast<const float*>(source), reinterpret_cast<float*>(target), block);
  }
  copy_singly<kSize>(source, target, block, kSize);
}

}  // namespace

void copy_block(const char* source, char* target, const WalkBlock& block, int64_t size) {
  source += block.start[1] * size;
  target += block.start[0] * size;
  if (size == 1) return copy_block_of<uint8_t>(source, target, block);
  if (size == 2) return copy_block_of<uint16_t>(source, target, block);
  if (size == 4) return copy_block_of<uint32_t>(source, target, block);
  if (size == 8) return copy_block_of<uint64_t>(source, target, block);
  const bool has_contiguous_rows = block.columns.step[0] == 1 && block.columns.step[1] == 1;
  (has_contiguous_rows ? copy_rows : copy_singly<0>)(source, target, block, size);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(copy_block, decltype(copy_block))

void copy_block(const char* source, char* target, const WalkBlock& block, int64_t element_size) {
  WHIMBREL_SIMD_PICK(copy_block)(source, target, block, element_size);
}

void copy_strided(const void* source, void* target, Walk walk, size_t element_size, const Compute& compute) {
  // A transposition reads a cache line for each column, and those of 128 columns stay in L1 for the next rows.
  constexpr int64_t kTransposedColumns = 128;
  const Axis* columns = walk.innermost();
  const bool transposes = columns != nullptr && columns->step[1] != 0 && walk.make_rows_contiguous_in(1);
  walk.lengthen_small_blocks();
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
