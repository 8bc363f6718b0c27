#include "ops/control/pieces.h"

#include "base/memory/buffer.h"
#include "ops/characters.h"
#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

Tensor part(const Tensor& tensor, int64_t offset, Shape shape, std::shared_ptr<const void> owner = nullptr) {
  const auto* start = static_cast<const std::byte*>(tensor.raw_data()) + offset * element_size(tensor.type());
  return Tensor::view(tensor.type(), std::move(shape), start, std::move(owner));
}

// Copies `rows` runs of `width` elements.
void copy_rows(const Tensor& source, int64_t from, int64_t source_step, const Tensor& target, int64_t to,
               int64_t target_step, int64_t rows, int64_t width) {
  for (int64_t row = 0; width > 0 && row < rows; ++row) {
    Tensor run = part(target, to + row * target_step, {width});
    const Tensor given = part(source, from + row * source_step, {width});
    if (given.type() == ElementType::String) count_characters(counter_of(target), characters_in(given));
    copy_elements(given, run);
  }
}

Tensor join(const Call& io, std::span<const Value> pieces, int axis, bool new_axis) {
  const Tensor& first = pieces.front().tensor();
  const auto shape_of = [&](const Value& piece) {
    Shape shape = piece.tensor().shape();
    if (new_axis && shape.size() >= axis) shape.insert(shape.begin() + axis, 1);
    return shape;
  };
  Shape joined = shape_of(first);
  Dim length = 0;
  for (const Value& piece : pieces) {
    const Shape shape = shape_of(piece);
    if (shape.size() == joined.size()) joined[axis] = shape[axis];
    if (shape != joined || piece.tensor().type() != first.type() || piece.tensor().rank() != first.rank()) {
      fail(ErrorCode::InvalidArgument, "cannot join {}{} to {}{} along axis {}", piece.tensor().type(),
           piece.tensor().shape(), first.type(), first.shape(), axis);
    }
    length = length + shape[axis];
  }
  joined[axis] = length.number();

  Tensor result = io.temporary(first.type(), joined);
  if (result.size() == 0) return result;
  const AxisSplit split = split_at(joined, axis);
  int64_t offset = 0;
  for (const Value& piece : pieces) {
    const int64_t width = piece.tensor().size() / split.outer;
    io.compute().check_stop_at(&piece - pieces.data(), piece.tensor().size());
    copy_rows(piece.tensor(), 0, width, result, offset, split.length * split.inner, split.outer, width);
    offset += width;
  }
  return result;
}

}  // namespace

Tensor cut(const Call& io, const Tensor& whole, int axis, int64_t start, int64_t length) {
  const AxisSplit split = split_at(whole.shape(), axis);
  io.compute().check_stop_at(start, split.outer * length * split.inner);
  Shape shape = whole.shape();
  shape[axis] = length;
  if (split.outer == 1) return part(whole, start * split.inner, std::move(shape), whole.owner());
  Tensor piece = io.temporary(whole.type(), std::move(shape));
  const int64_t width = length * split.inner;
  copy_rows(whole, start * split.inner, split.length * split.inner, piece, 0, width, split.outer, width);
  return piece;
}

Tensor pick(const Call& io, const Tensor& whole, int axis, int64_t position) {
  Shape shape = whole.shape();
  shape.erase(shape.begin() + axis);
  return cut(io, whole, axis, position, 1).reshaped(std::move(shape));
}

Tensor concatenate(const Call& io, std::span<const Value> pieces, int axis) { return join(io, pieces, axis, false); }
Tensor stack(const Call& io, std::span<const Value> pieces, int axis) { return join(io, pieces, axis, true); }

}  // namespace whimbrel
