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

// Some rows, times whole panels of one product. `out` and the epilogue start at the first of both.
struct BlockTask {
  const BlockWeights& weights;
  int64_t row;
  int64_t rows;
  int64_t panel;
  int64_t columns;
  float* out;
  Epilogue epilogue;
  int worker;
};

// Shares out the panels of all products as if they were one matrix.
template <class Body>
void for_each_task(int64_t rows, std::span<const BlockProduct> products, int64_t row_floats, const Compute& compute,
                   const Body& body) {
  const int64_t width = panel_width();
  int64_t panels = 0;
  for (const BlockProduct& product : products) panels += divide_up(product.weights->columns(), width);
  if (panels == 0) return;
  // Each block of rows decodes the weights again, so they count as floats, and seldom as staying in cache.
  const Blocking blocking(float_tile(), rows, panels,
                          round_up(products[0].weights->depth(), BlockWeights::kDepthMultiple), row_floats,
                          compute.threads());
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    int64_t first = task.panel * width;  // Counted from the product at hand.
    for (const auto& [weights, out, epilogue] : products) {
      const int64_t begin = std::max<int64_t>(first, 0);
      const int64_t end = std::min(first + task.panels * width, weights->columns());
      first -= round_up(weights->columns(), width);
      if (begin >= end) continue;
      body(BlockTask{*weights, task.row, task.rows, begin / width, end - begin,
                     out + task.row * weights->columns() + begin, epilogue.at(task.row, begin), worker});
    }
  });
}

void multiply_in_tiles(const float* a, int64_t rows, std::span<const BlockProduct> products, const Compute& compute) {
  const int64_t depth = products[0].weights->depth();
  const BlockWeights::Panel first = products[0].weights->panel(0);
  const bool saturates = best_integer_kernel().needs_bounds;
  const bool sums_narrowly = saturates && first.bits == 4;
  // 16 products of a 4-bit code and a byte fit 16 bits, and a lane has two such sums.
  const int64_t longest_chunk = sums_narrowly ? 32 : 128;
  const BlockTiling tiling{saturates && !sums_narrowly ? Dot::Words : best_dot(), sums_narrowly,
                           std::gcd(std::gcd(first.block, first.depth), longest_chunk), first.depth};
  const int64_t width = panel_width();
  const int64_t panel_bytes = round_up(width * tiling.unpacked_column_bytes(), kAlignment);
  const Scratch<uint8_t> codes = compute.scratch<uint8_t>(rows * tiling.row_bytes());
  const Scratch<float> scales = compute.scratch<float>(rows * tiling.chunks());
  const Scratch<int8_t> unpacked = compute.scratch<int8_t>(compute.threads() * panel_bytes);
  compute.parallel_ranges(rows, divide_up(8192, tiling.depth), [&](int64_t row, int64_t end, int /*worker*/) {
    for (; row < end; ++row)
      round_tiled_row(tiling, a + row * depth, depth, &codes[row * tiling.row_bytes()], &scales[row * tiling.chunks()]);
  });
  for_each_task(rows, products, tiling.row_bytes() / 4, compute, [&](const BlockTask& task) {
    const TiledRows part{&codes[task.row * tiling.row_bytes()], &scales[task.row * tiling.chunks()], task.rows};
    for (int64_t column = 0; column < task.columns; column += width) {
      multiply_tiled_panel(tiling, part, task.weights.panel(task.panel + column / width),
                           &unpacked[task.worker * panel_bytes], std::min(width, task.columns - column),
                           task.out + column, task.weights.columns(), task.epilogue.at(0, column));
    }
  });
}

void multiply_widened(const float* a, int64_t rows, std::span<const BlockProduct> products, const Compute& compute) {
  const int64_t depth = products[0].weights->depth();
  const int64_t padded = products[0].weights->panel(0).depth;
  const int64_t width = panel_width();
  const Scratch<float> floats = compute.scratch<float>(compute.threads() * width * padded);
  for_each_task(rows, products, padded, compute, [&](const BlockTask& task) {
    float* wide = floats.data() + task.worker * width * padded;
    for (int64_t column = 0; column < task.columns; column += width) {
      const int64_t count = std::min(width, task.columns - column);
      widen_block_panel(task.weights.panel(task.panel + column / width), count, wide);
      multiply_block({.a = {.data = a + task.row * depth, .stride = depth, .depth = depth},
                      .rows = task.rows,
                      .columns = count,
                      .panels = wide,
                      .panel_depth = padded,
                      .out = task.out + column,
                      .out_stride = task.weights.columns(),
                      .epilogue = task.epilogue.at(0, column)});
    }
  });
}

void multiply_while_decoding(const float* a, int64_t rows, std::span<const BlockProduct> products, bool rounds,
                             const Compute& compute) {
  const int64_t depth = products[0].weights->depth();
  const BlockWeights::Panel first = products[0].weights->panel(0);
  const int64_t chunks = first.depth / chunk_length(first.block);
  // The sums, the scales, and then the activations as floats or as bytes.
  const Scratch<float> memory = compute.scratch<float>(rows * (2 * chunks + first.depth));
  float* sums = memory.data();
  float* scales = sums + rows * chunks;
  float* placed = rounds ? nullptr : scales + rows * chunks;
  int8_t* bytes = rounds ? reinterpret_cast<int8_t*>(scales + rows * chunks) : nullptr;
  compute.parallel_ranges(rows, 8192 / (depth + 1) + 1, [&](int64_t row, int64_t end, int /*worker*/) {
    for (; row < end; ++row) prepare_block_row(a + row * depth, depth, first, row, placed, bytes, scales, sums);
  });
  for_each_task(rows, products, rounds ? depth / 4 : depth, compute, [&](const BlockTask& task) {
    const BlockRows part{rounds ? nullptr : placed + task.row * first.depth,
                         rounds ? bytes + task.row * first.depth : nullptr, scales + task.row * chunks,
                         sums + task.row * chunks, task.rows};
    multiply_block_panels(part, task.weights.panel(task.panel), task.columns, task.out, task.weights.columns(),
                          task.epilogue);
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

void block_gemm(const float* a, int64_t rows, std::span<const BlockProduct> products, bool may_round,
                const Compute& compute) {
  if (rows == 0 || products.empty()) return;
  const int bits = products[0].weights->panel(0).bits;
  may_round = may_round && bits >= 4 && products[0].weights->depth() > 0;
  if (may_round && rows >= kLeastTiledRows &&
      std::ranges::all_of(products, [](const BlockProduct& product) { return product.weights->centres_to_bytes(); }))
    return multiply_in_tiles(a, rows, products, compute);
  const bool rounds = may_round && best_dot() == Dot::Bytes && (bits == 4 || rows < kLeastTiledRows);
  if (!rounds && rows >= kLeastWidenedRows) return multiply_widened(a, rows, products, compute);
  multiply_while_decoding(a, rows, products, rounds, compute);
}

}  // namespace whimbrel::cpu
