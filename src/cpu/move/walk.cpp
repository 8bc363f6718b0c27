#include "cpu/move/walk.h"

#include <algorithm>

namespace whimbrel::cpu {
namespace {

void advance(Offsets& position, const Offsets& step, int64_t times) {
  for (size_t array = 0; array < position.size(); ++array) position[array] += step[array] * times;
}

// The loop over the pieces of an axis that are `piece` long.
Axis pieces_of(const Axis& axis, int64_t piece) {
  Axis pieces{(axis.size - 1) / piece + 1};
  advance(pieces.step, axis.step, piece);
  return pieces;
}

}  // namespace

Walk::Walk(const Shape& shape, std::initializer_list<const Shape*> inputs) {
  Offsets remaining{element_count(shape)};
  if (remaining[0] == 0) {
    count_ = 0;
    return;
  }
  for (size_t i = 0; i < inputs.size(); ++i) remaining[i + 1] = element_count(*inputs.begin()[i]);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const size_t back = shape.size() - axis;
    Offsets step{remaining[0] /= shape[axis]};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& input = *inputs.begin()[i];
      if (back <= input.size() && input[input.size() - back] != 1) step[i + 1] = remaining[i + 1] /= shape[axis];
    }
    add_axis(shape[axis], step);
  }
}

void Walk::add_axis(int64_t size, const Offsets& step) {
  count_ *= size;
  if (size <= 1) return;
  Offsets span{};
  advance(span, step, size);
  if (!axes_.empty() && axes_.back().step == span) {
    axes_.back() = {axes_.back().size * size, step};
  } else {
    axes_.push_back({size, step});
  }
}

bool Walk::make_rows_contiguous_in(int array) {
  if (axes_.size() < 2 || axes_.back().step[array] == 1) return false;
  Axis* found = std::find_if(axes_.begin(), axes_.end(), [&](const Axis& axis) { return axis.step[array] == 1; });
  if (found == axes_.end()) return false;
  std::rotate(found, found + 1, axes_.end() - 1);
  return true;
}

void Walk::lengthen_small_blocks() {
  constexpr int64_t kSmallBlock = 32;
  if (axes_.size() < 3 || axes_.back().size * axes_.end()[-2].size >= kSmallBlock) return;
  Axis* longest = std::ranges::max_element(axes_.begin(), axes_.end() - 1, {}, &Axis::size);
  std::rotate(longest, longest + 1, axes_.end() - 1);
}

void Walk::for_each_block(const Compute& compute, FunctionRef<void(const WalkBlock&)> body, int64_t grain,
                          int64_t most_columns) const {
  if (count_ == 0) return;
  const size_t rank = axes_.size();
  const Axis columns = rank > 0 ? axes_[rank - 1] : Axis();
  const Axis rows = rank > 1 ? axes_[rank - 2] : Axis();
  if (rank <= 2 && count_ <= grain) return body({{}, rows, columns});

  const int64_t width = std::min({columns.size, most_columns, grain});
  int64_t height = grain / width;
  if (height > 16) height -= height % 16;  // Transposition works on squares of up to 16 rows.
  height = std::min(height, rows.size);
  detail::InlineVector<Axis, 8> loops(axes_.begin(), axes_.end() - std::min<size_t>(rank, 2));
  loops.push_back(pieces_of(rows, height));
  loops.push_back(pieces_of(columns, width));
  int64_t blocks = 1;
  for (const Axis& loop : loops) blocks *= loop.size;

  compute.parallel_ranges(blocks, rows_per_grain(width * height, grain), [&](int64_t begin, int64_t end, int) {
    const size_t last = loops.size() - 1;
    WalkBlock block{{}, rows, columns};
    detail::InlineVector<int64_t, 8> index(loops.size());
    for (int64_t loop = static_cast<int64_t>(last), rest = begin; rest != 0; rest /= loops[loop--].size) {
      index[loop] = rest % loops[loop].size;
      advance(block.start, loops[loop].step, index[loop]);
    }
    while (true) {
      block.rows.size = std::min(height, rows.size - index[last - 1] * height);
      block.columns.size = std::min(width, columns.size - index[last] * width);
      body(block);
      if (++begin == end) return;
      size_t loop = last;
      for (; ++index[loop] == loops[loop].size; --loop) {
        advance(block.start, loops[loop].step, 1 - index[loop]);
        index[loop] = 0;
      }
      advance(block.start, loops[loop].step, 1);
    }
  });
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

}  // namespace whimbrel::cpu
