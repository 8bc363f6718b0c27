#include "cpu/chain/chain.h"

#include <algorithm>

#include "base/rounding.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {
namespace {

// All the tiles that are in use at once take three quarters of the smallest L1 cache.
constexpr int64_t kCachedFloats = 6144;
constexpr int64_t kLongestTile = 1024;
// A reduction takes this much of the result at once, and at least so many terms of each sum.
constexpr int64_t kBlockFloats = 8192;
constexpr int64_t kLeastTerms = 8;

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

// One thread's tiles.
class Chain::Cursor {
 public:
  Cursor(const Chain& chain, std::span<const Tensor* const> inputs, const detail::InlineVector<Loop>& loops)
      : chain_(chain),
        inputs_(inputs),
        loops_(loops),
        tile_(std::min(kLongestTile, kCachedFloats / (chain.inputs_ + chain.buffers_ + 1) / 64 * 64)) {
    for (size_t i = 0; i + 1 < chain.steps_.size(); ++i)
      values_[chain.inputs_ + i] = cache_ + (chain.inputs_ + chain.buffer_of_[i]) * tile_;
  }

  // Writes `count` elements of the result, from number `first` on.
  void compute(int64_t first, int64_t count, float* out) {
    const Loop& columns = loops_[0];
    const Loop& rows = loops_[1];
    const int64_t height = std::max<int64_t>(tile_ / columns.size, 1);
    int64_t column = first % columns.size;
    int64_t row = first / columns.size % rows.size;
    int64_t plane = first / columns.size / rows.size;
    for (enter(plane); count > 0;) {
      const int64_t width = std::min({columns.size - column, tile_, count});
      int64_t lines = width == columns.size ? std::min(height, rows.size - row) : 1;
      if (lines * width > count) lines = count / width;
      for (int i = 0; i < chain_.inputs_; ++i)
        values_[i] = tile_of(i, planes_[i] + row * rows.step[i] + column * columns.step[i], lines, width);
      values_[chain_.inputs_ + chain_.steps_.size() - 1] = out;
      run_chain_steps(chain_.steps_, values_.data(), chain_.inputs_, lines * width);
      out += lines * width;
      count -= lines * width;
      if ((column += width) < columns.size) continue;
      column = 0;
      if ((row += lines) < rows.size || count == 0) continue;
      row = 0;
      enter(++plane);
    }
  }

 private:
  struct Spread {
    const float* source = nullptr;
    int64_t lines = 0;
    int64_t width = 0;
  };

  void enter(int64_t plane) {
    for (int i = 0; i < chain_.inputs_; ++i) planes_[i] = inputs_[i]->data<float>();
    for (int64_t loop = 2; plane != 0; plane /= loops_[loop++].size) {
      for (int i = 0; i < chain_.inputs_; ++i) planes_[i] += plane % loops_[loop].size * loops_[loop].step[i];
    }
  }

  // A broadcast input is spread over a tile, which serves for as long as its source stays the same.
  float* tile_of(int input, const float* source, int64_t lines, int64_t width) {
    const int64_t column_step = loops_[0].step[input];
    const int64_t row_step = loops_[1].step[input];
    if (column_step == 1 && (lines == 1 || row_step != 0)) return const_cast<float*>(source);  // NOLINT: only read
    Spread& held = spreads_[input];
    float* tile = cache_ + input * tile_;
    if (source != held.source || lines > held.lines || (lines == 1 ? width > held.width : width != held.width)) {
      spread_tile(source, row_step, column_step, lines, width, tile);
      held = {source, lines, width};
    }
    return tile;
  }

  alignas(64) float cache_[kCachedFloats];
  const Chain& chain_;
  std::span<const Tensor* const> inputs_;
  const detail::InlineVector<Loop>& loops_;
  int64_t tile_;
  std::array<float*, kMostChainInputs + kMostChainSteps> values_{};
  std::array<const float*, kMostChainInputs> planes_{};
  std::array<Spread, kMostChainInputs> spreads_{};
};

void Chain::run(std::span<const Tensor* const> inputs, Tensor& out, const Compute& compute) const {
  if (out.size() == 0) return;
  const detail::InlineVector<Loop> loops = loops_over(out.shape(), inputs);
  auto* const result = out.data<float>();
  compute.parallel_ranges(out.size(), kStreamGrain, [&](int64_t begin, int64_t end, int) {
    // A sine picks its method by tile, so tiles must start at the same places at every thread count.
    for (Cursor cursor(*this, inputs, loops); begin < end; begin += kStreamGrain)
      cursor.compute(begin, std::min(kStreamGrain, end - begin), result + begin);
  });
}

void Chain::reduce(std::span<const Tensor* const> inputs, const Shape& shape, Reduction kind, int first, int end,
                   bool mean, float* out, const Compute& compute) const {
  const int64_t outer = element_count({shape.begin(), shape.begin() + first});
  const int64_t length = element_count({shape.begin() + first, shape.begin() + end});
  const int64_t inner = element_count({shape.begin() + end, shape.end()});
  const float divisor = mean ? static_cast<float>(length) : 1;
  if (element_count(shape) == 0) return cpu::reduce(kind, out, out, outer, length, inner, divisor, compute);

  // A block is several whole folds, or one piece of a long one, in strips if it is wide. The pieces' results are folded
  // afterwards.
  const int64_t terms = std::min(length, std::max(kLeastTerms, kBlockFloats / inner));
  const int64_t pieces = divide_up(length, terms);
  const int64_t folds = pieces == 1 ? std::min(outer, rows_per_grain(length * inner, kBlockFloats)) : 1;
  const int64_t strips = divide_up(terms * inner, 2 * kBlockFloats);
  const int64_t width = std::min(inner, round_up(divide_up(inner, strips), 16));
  const int64_t block_floats = folds * terms * width;
  const auto partial = compute.scratch<float>(pieces > 1 ? outer * pieces * inner : 0);
  const detail::InlineVector<Loop> loops = loops_over(shape, inputs);
  const int64_t across = divide_up(inner, width);
  compute.parallel_ranges(
      divide_up(outer, folds) * pieces * across, rows_per_grain(block_floats), [&](int64_t index, int64_t stop, int) {
        const Compute serial = compute.serial();
        const auto block = serial.scratch<float>(block_floats);
        Cursor cursor(*this, inputs, loops);
        for (; index < stop; ++index) {
          const int64_t piece = index / across;
          const int64_t column = index % across * width;
          const int64_t fold = piece / pieces * folds;
          const int64_t term = piece % pieces * terms;
          const int64_t own_folds = std::min(folds, outer - fold);
          const int64_t own_terms = std::min(terms, length - term);
          const int64_t own_width = std::min(width, inner - column);
          const int64_t start = (fold * length + term) * inner + column;
          if (across == 1) cursor.compute(start, own_folds * own_terms * inner, block.data());
          for (int64_t i = 0; across > 1 && i < own_terms; ++i)
            cursor.compute(start + i * inner, own_width, block.data() + i * own_width);
          cpu::reduce(kind, block.data(), (pieces > 1 ? partial.data() + piece * inner : out + fold * inner) + column,
                      own_folds, own_terms, own_width, pieces > 1 ? 1 : divisor, serial);
        }
      });
  if (pieces > 1)
    cpu::reduce(kind <= Reduction::SumOfSquares ? Reduction::Sum : kind, partial.data(), out, outer, pieces, inner,
                divisor, compute);
}

}  // namespace whimbrel::cpu
