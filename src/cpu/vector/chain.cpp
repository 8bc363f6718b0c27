#include "cpu/vector/chain.h"

#include <algorithm>

#include "cpu/vector/walk.h"

namespace whimbrel::cpu {
namespace {

// All the tiles that are in use at once take three quarters of the smallest L1 cache.
constexpr int64_t kCachedFloats = 6144;
constexpr int64_t kLongestTile = 1024;

// A loop over the output, with the step that each input takes along it.
struct Loop {
  int64_t size = 1;
  std::array<int64_t, kMostChainInputs> step{};
};

// Innermost first, as few as the broadcasting allows, and at least two.
detail::InlineVector<Loop> loops_over(const Shape& shape, std::span<const Tensor* const> inputs) {
  detail::InlineVector<Loop> loops;
  std::array<int64_t, kMostChainInputs> covered{};
  covered.fill(1);
  for (size_t back = 1; back <= shape.size(); ++back) {
    Loop loop{shape[shape.size() - back]};
    if (loop.size == 1) continue;
    bool continues = !loops.empty();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& own = inputs[i]->shape();
      if (back <= own.size() && own[own.size() - back] != 1) {
        loop.step[i] = covered[i];
        covered[i] *= loop.size;
      }
      continues = continues && loop.step[i] == loops.back().step[i] * loops.back().size;
    }
    if (continues) {
      loops.back().size *= loop.size;
    } else {
      loops.push_back(loop);
    }
  }
  while (loops.size() < 2) loops.push_back(Loop());
  return loops;
}

}  // namespace

Chain::Chain(int inputs, std::vector<ChainStep> steps) : inputs_(inputs), steps_(std::move(steps)) {
  const int count = static_cast<int>(steps_.size());
  std::array<int, kMostChainInputs + kMostChainSteps> last_reader{};
  for (int i = 0; i < count; ++i) {
    for (const int operand : steps_[i].operands) last_reader[operand] = i;
  }
  std::array<int, kMostChainSteps> busy_until{};
  for (int i = 0; i + 1 < count; ++i) {
    int buffer = 0;
    while (busy_until[buffer] > i) ++buffer;
    busy_until[buffer] = last_reader[inputs + i];
    buffer_of_[i] = buffer;
    buffers_ = std::max(buffers_, buffer + 1);
  }
}

void Chain::run(std::span<const Tensor* const> inputs, Tensor& out, const Compute& compute) const {
  if (out.size() == 0) return;
  const detail::InlineVector<Loop> loops = loops_over(out.shape(), inputs);
  const Loop& columns = loops[0];
  const Loop& rows = loops[1];
  const int64_t tile = std::min(kLongestTile, kCachedFloats / (inputs_ + buffers_ + 1) / 64 * 64);
  const int64_t width = std::min(columns.size, tile);
  const int64_t height = std::min(rows.size, tile / width);
  const int64_t across = (columns.size - 1) / width + 1;
  const int64_t down = (rows.size - 1) / height + 1;
  const int64_t tiles = out.size() / (rows.size * columns.size) * down * across;
  auto* const result = out.data<float>();

  compute.parallel_ranges(tiles, rows_per_grain(width * height), [&](int64_t begin, int64_t end, int) {
    alignas(64) float cache[kCachedFloats];
    std::array<float*, kMostChainInputs + kMostChainSteps> values{};
    const size_t last = steps_.size() - 1;
    for (size_t i = 0; i < last; ++i) values[inputs_ + i] = cache + (inputs_ + buffer_of_[i]) * tile;
    // A broadcast input is spread over a tile, which serves for as long as its source stays the same.
    std::array<const float*, kMostChainInputs> spread_from{};
    std::array<int64_t, kMostChainInputs> spread_count{};
    std::array<const float*, kMostChainInputs> planes{};
    int64_t column = begin % across * width;
    int64_t row = begin / across % down * height;
    int64_t plane = begin / across / down;
    for (int64_t index = begin; index < end; ++index) {
      if (index == begin || (row == 0 && column == 0)) {
        for (int i = 0; i < inputs_; ++i) planes[i] = inputs[i]->data<float>();
        for (int64_t loop = 2, rest = plane; rest != 0; rest /= loops[loop++].size) {
          for (int i = 0; i < inputs_; ++i) planes[i] += rest % loops[loop].size * loops[loop].step[i];
        }
      }
      const int64_t tile_rows = std::min(height, rows.size - row);
      const int64_t tile_columns = std::min(width, columns.size - column);
      const int64_t count = tile_rows * tile_columns;
      for (int i = 0; i < inputs_; ++i) {
        const float* source = planes[i] + row * rows.step[i] + column * columns.step[i];
        if (columns.step[i] == 1 && (height == 1 || rows.step[i] != 0)) {
          values[i] = const_cast<float*>(source);  // NOLINT: steps only read their operands
        } else if (source != spread_from[i] || count > spread_count[i]) {
          values[i] = cache + i * tile;
          spread_tile(source, rows.step[i], columns.step[i], tile_rows, tile_columns, values[i]);
          spread_from[i] = source;
          spread_count[i] = count;
        }
      }
      values[inputs_ + last] = result + (plane * rows.size + row) * columns.size + column;
      run_chain_steps(steps_, values.data(), inputs_, count);
      if ((column += width) < columns.size) continue;
      column = 0;
      if ((row += height) < rows.size) continue;
      row = 0;
      ++plane;
    }
  });
}

}  // namespace whimbrel::cpu
