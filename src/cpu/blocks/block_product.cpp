#include "cpu/blocks/block_product.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/threads/denormals.h"
#include "cpu/blocks/block_panel.h"
#include "cpu/blocks/block_tiles.h"
#include "cpu/convert/convert.h"
#include "cpu/convert/packed.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/int8/integer_product.h"

namespace whimbrel::cpu {
namespace {

// From this many rows on, widening a panel once is cheaper than decoding it for each.
constexpr int64_t kLeastWidenedRows = 3;

Buffer zeroed(int64_t words) {
  Buffer buffer(words * 4);
  if (words > 0) std::memset(buffer.data(), 0, buffer.size());
  return buffer;
}

// The unsigned codes of a column from `k` on.
uint32_t read_word(const BlockSource& source, int64_t k, int64_t column) {
  const int64_t count = std::min<int64_t>(32 / source.bits, source.depth - k);
  const int64_t first = k * source.code_depth_stride + column * source.code_column_stride;
  const uint32_t tops = source.is_signed ? UINT32_MAX / ((1U << source.bits) - 1) << (source.bits - 1) : 0;
  uint32_t word = 0;
  if (source.code_depth_stride == 1 && count * source.bits == 32 && first * source.bits % 8 == 0) {
    std::memcpy(&word, static_cast<const char*>(source.codes) + first * source.bits / 8, sizeof word);
    return word ^ tops;
  }
  for (int64_t i = 0; i < count; ++i)
    word |= read_packed(source.codes, first + i * source.code_depth_stride, source.bits) << (i * source.bits);
  return word ^ tops;
}

// From this many on, so is unpacking it to bytes.
constexpr int64_t kLeastTiledRows = 12;

void multiply_in_tiles(const float* a, int64_t rows, const BlockWeights& weights, float* out, const Epilogue& epilogue,
                       const Compute& compute) {
  const BlockWeights::Panel first = weights.panel(0);
  const bool saturates = best_integer_kernel().needs_bounds;
  const bool sums_narrowly = saturates && first.bits == 4;
  // 16 products of a 4-bit code and a byte fit 16 bits, and a lane has two such sums.
  const int64_t longest_chunk = sums_narrowly ? 32 : 128;
  const BlockTiling tiling{saturates && !sums_narrowly ? Dot::Words : best_dot(), sums_narrowly,
                           std::gcd(std::gcd(first.block, first.depth), longest_chunk), first.depth};
  const int64_t columns = weights.columns();
  const int64_t width = integer_tile().columns;
  const int64_t panel_bytes = round_up(width * tiling.unpacked_column_bytes(), kAlignment);
  const Scratch<uint8_t> codes = compute.scratch<uint8_t>(rows * tiling.row_bytes());
  const Scratch<float> scales = compute.scratch<float>(rows * tiling.chunks());
  const Scratch<int8_t> unpacked = compute.scratch<int8_t>(compute.threads() * panel_bytes);
  compute.parallel_ranges(rows, divide_up(8192, tiling.depth), [&](int64_t row, int64_t end, int /*worker*/) {
    for (; row < end; ++row) {
      round_tiled_row(tiling, a + row * weights.depth(), weights.depth(), &codes[row * tiling.row_bytes()],
                      &scales[row * tiling.chunks()]);
    }
  });
  // Each block of rows unpacks the weights again, so they count as too large to stay in cache.
  const Blocking blocking(integer_tile(), rows, divide_up(columns, width), tiling.depth, tiling.row_bytes() / 4,
                          compute.threads());
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    const TiledRows part{&codes[task.row * tiling.row_bytes()], &scales[task.row * tiling.chunks()], task.rows};
    for (int64_t column = task.panel * width; column < (task.panel + task.panels) * width; column += width) {
      multiply_tiled_panel(tiling, part, weights.panel(column / width), &unpacked[worker * panel_bytes],
                           std::min(width, columns - column), out + task.row * columns + column, columns,
                           epilogue.at(task.row, column));
    }
  });
}

}  // namespace

BlockWeights::BlockWeights(const BlockSource& source, const Compute& compute)
    : depth_(source.depth),
      columns_(source.columns),
      bits_(source.bits),
      block_(source.block),
      padded_depth_(round_up(depth_, kDepthMultiple)),
      blocks_(divide_up(padded_depth_, block_)),
      has_zeros_(source.zeros != nullptr),
      words_(zeroed(round_up(columns_, panel_width()) * padded_depth_ * bits_ / 32)),
      scales_(zeroed(round_up(columns_, panel_width()) * blocks_)),
      zeros_(zeroed(has_zeros_ ? round_up(columns_, panel_width()) * blocks_ : panel_width())) {
  const int64_t width = panel_width();
  const auto shift = static_cast<float>(source.is_signed ? 1 << (bits_ - 1) : 0);
  if (!has_zeros_) std::fill_n(zeros_.data<float>(), width, source.zero + shift);
  const auto pack_column = [&](int64_t column) {
    const int64_t lane = column % width;
    uint32_t* word = words_.data<uint32_t>() + (column - lane) * padded_depth_ * bits_ / 32 + lane;
    for (int64_t k = 0; k < depth_; k += 32 / bits_, word += width) *word = read_word(source, k, column);
    for (int64_t block = 0; block * block_ < depth_; ++block) {
      const int64_t from = block * source.scale_block_stride + column * source.scale_column_stride;
      const int64_t to = (column - lane) * blocks_ + block * width + lane;
      scales_.data<float>()[to] =
          source.scales[from] * (source.column_scales != nullptr ? source.column_scales[column] : 1);
      if (has_zeros_) zeros_.data<float>()[to] = source.zeros[from] + shift;
    }
  };
  pack_in_parallel(depth_, columns_, width, compute, [&](int64_t first, int64_t count) {
    for (int64_t column = first; column < first + count; ++column) pack_column(column);
  });
  Buffer halves(scales_.size() / 2);
  for (const ElementType type : {ElementType::BFloat16, ElementType::Float16}) {
    // The table of products knows which types this CPU widens quickly.
    if (find_product_kernel(type, ElementType::Float32) == nullptr ||
        !narrow_exactly(scales_.data<float>(), halves.data<uint16_t>(), type, static_cast<int64_t>(halves.size() / 2)))
      continue;
    scales_ = std::move(halves);
    scale_type_ = type;
    break;
  }
  // The columns that pad the last panel have zero points of 0, and are never read out.
  const auto centres = [&](float zero) {
    return zero == std::floor(zero) && zero >= 0 && zero <= 128 && zero >= static_cast<float>((1 << bits_) - 128);
  };
  centres_to_bytes_ = bits_ >= 4;
  for (int64_t column = 0; column < (has_zeros_ ? columns_ : 1); ++column) {
    for (int64_t block = 0; block < (has_zeros_ ? divide_up(depth_, block_) : 1); ++block)
      centres_to_bytes_ &=
          centres(zeros_.data<float>()[(column - column % width) * blocks_ + block * width + column % width]);
  }
}

BlockWeights::Panel BlockWeights::panel(int64_t index) const {
  const int64_t column = index * panel_width();
  return {words_.data<uint32_t>() + column * padded_depth_ * bits_ / 32,
          scales_.data() + column * blocks_ * (scale_type_ == ElementType::Float32 ? 4 : 2),
          scale_type_,
          zeros_.data<float>() + (has_zeros_ ? column * blocks_ : 0),
          has_zeros_ ? panel_width() : 0,
          bits_,
          block_,
          padded_depth_};
}

void block_gemm(const float* a, int64_t rows, const BlockWeights& weights, bool may_round, float* out,
                const Epilogue& epilogue, const Compute& compute) {
  const int64_t columns = weights.columns();
  if (rows == 0 || columns == 0) return;
  if (may_round && rows >= kLeastTiledRows && weights.depth() > 0 && weights.centres_to_bytes())
    return multiply_in_tiles(a, rows, weights, out, epilogue, compute);
  const BlockWeights::Panel first = weights.panel(0);
  const int64_t depth = first.depth;
  const int64_t chunks = depth / chunk_length(first.block);
  const bool rounds = may_round && first.bits >= 4 && depth > 0 && best_dot() == Dot::Bytes &&
                      (first.bits == 4 || rows < kLeastTiledRows);
  const bool widens = !rounds && rows >= kLeastWidenedRows;
  const int64_t width = panel_width();

  const Scratch<float> floats = compute.scratch<float>(widens   ? compute.threads() * width * depth
                                                       : rounds ? 0
                                                                : rows * depth);
  const Scratch<int8_t> bytes = compute.scratch<int8_t>(rounds ? rows * depth : 0);
  const Scratch<float> sums_and_scales = compute.scratch<float>(widens ? 0 : 2 * rows * chunks);
  float* sums = sums_and_scales.data();
  float* scales = widens ? nullptr : sums + rows * chunks;
  compute.parallel_ranges(widens ? 0 : rows, 8192 / (depth + 1) + 1, [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      prepare_block_row(a + row * weights.depth(), weights.depth(), first, row, rounds ? nullptr : floats.data(),
                        bytes.data(), scales, sums);
    }
  });

  const Blocking blocking(float_tile(), rows, divide_up(columns, width), depth, rounds ? depth / 4 : depth,
                          compute.threads());
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    const int64_t begin = task.panel * width;
    const int64_t end = std::min(begin + task.panels * width, columns);
    if (!widens) {
      const BlockRows part{rounds ? nullptr : floats.data() + task.row * depth,
                           rounds ? bytes.data() + task.row * depth : nullptr, scales + task.row * chunks,
                           sums + task.row * chunks, task.rows};
      return multiply_block_panels(part, weights.panel(task.panel), end - begin, out + task.row * columns + begin,
                                   columns, epilogue.at(task.row, begin));
    }
    float* wide = floats.data() + worker * width * depth;
    for (int64_t column = begin; column < end; column += width) {
      const int64_t count = std::min(width, end - column);
      widen_block_panel(weights.panel(column / width), count, wide);
      multiply_block(
          {.a = {.data = a + task.row * weights.depth(), .stride = weights.depth(), .depth = weights.depth()},
           .rows = task.rows,
           .columns = count,
           .panels = wide,
           .panel_depth = depth,
           .out = out + task.row * columns + column,
           .out_stride = columns,
           .epilogue = epilogue.at(task.row, column)});
    }
  });
}

}  // namespace whimbrel::cpu
