// Operators that read or write at indices.
#include <algorithm>

#include "cpu/convert/number_types.h"
#include "cpu/elementwise/spans.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"
#include "ops/tensor/narrow_table.h"
#include "ops/tensor/specs.h"

namespace whimbrel {
namespace {

class Gather final : public OperatorWithSpec<AxisSpec> {
 public:
  explicit Gather(Attributes& attributes) : OperatorWithSpec({attributes.get<int64_t>("axis", 0)}) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims data = io.shape(0);
    const Dims indices = io.shape(1);
    const Dim* axis = data.begin() + attribute_axis(spec_.axis, io.rank(0));
    Dims shape(data.begin(), axis);
    shape.append(indices.begin(), indices.end());
    shape.append(axis + 1, data.end());
    io.set_shape(0, std::move(shape));
  }

  void prepare(Preparation& load) override {
    if (spec_.axis == 0) table_ = NarrowTable::make(load, 0);
  }

  void run(Call& io) const override {
    const Tensor& data = io.input(0);
    const Tensor indices = index_input(io, 1);
    const auto* index = indices.data<int64_t>();
    const int64_t count = indices.size();
    const AxisSplit split = split_at(data.shape(), attribute_axis(spec_.axis, data.rank()));
    if (table_) {
      auto* out = io.output<float>(0);
      return io.compute().parallel_ranges(count, cpu::rows_per_grain(split.inner), [&](int64_t i, int64_t end, int) {
        for (; i < end; ++i) table_->read_row(checked_index(index[i], split.length), out + i * split.inner);
      });
    }
    const Mover mover(data, io.output(0));
    io.compute().parallel_ranges(split.outer * count, mover.grain(split.inner), [&](int64_t begin, int64_t end, int) {
      int64_t table = begin / count * split.length;
      for (int64_t i = begin % count; begin < end; ++begin) {
        mover.copy((table + checked_index(index[i], split.length)) * split.inner, begin * split.inner, split.inner);
        if (++i < count) continue;
        i = 0;
        table += split.length;
      }
    });
  }

 private:
  std::shared_ptr<const NarrowTable> table_;
};

// Called with the position among the gathered values or the updates, the position in the data, and an element count.
using Visit = FunctionRef<void(int64_t, int64_t, int64_t)>;

void check_element_indices(const Dims& data, const Dims& indices, int axis) {
  for (int i = 0; i < data.size(); ++i) {
    if (i == axis || !data[i].is_number() || !indices[i].is_number()) continue;
    if (indices[i].number() <= data[i].number()) continue;
    fail(ErrorCode::InvalidArgument, "indices of shape {} reach outside data of shape {}", indices, data);
  }
}

// The indices are broadcast to `extent`.
template <class Visitor>
void visit_elements(const Shape& shape, const Tensor& indices, const Shape& extent, int axis, const Compute& compute,
                    Visitor visit) {
  const Shape strides = cpu::dense_strides(shape);
  const Shape dense = cpu::dense_strides(extent);
  const Shape index_strides = broadcast_strides(indices.shape(), extent.size());
  cpu::Walk walk;
  for (int i = 0; i < shape.size(); ++i) {
    walk.add_axis(extent[i], {dense[i], i == axis ? 0 : strides[i], index_strides[i]});
  }
  const auto* index = indices.data<int64_t>();
  walk.for_each_block(compute, [&](const cpu::WalkBlock& block) {
    // Local copies cannot be aliased by the element stores, so the compiler keeps them in registers.
    const Visitor own = visit;
    const int64_t length = shape[axis];
    const int64_t stride = strides[axis];
    const cpu::Axis columns = block.columns;
    for (int64_t row = 0; row < block.rows.size; ++row) {
      const int64_t first = block.row_start(0, row);
      const int64_t line = block.row_start(1, row);
      const int64_t* picks = index + block.row_start(2, row);
      for (int64_t i = 0; i < columns.size; ++i) {
        own(first + i, line + i * columns.step[1] + checked_index(picks[i * columns.step[2]], length) * stride, 1);
      }
    }
  });
}

// The shape of the slices that tuples of indices pick.
Dims picked_shape(const Inference& io, int64_t batch_axes) {
  const Dims data = io.shape(0);
  const Dims indices = shape_of_rank(io, 1, 1, INT_MAX);
  const int64_t depth = indices.back().number();
  if (batch_axes < 0 || batch_axes >= indices.size() || depth > io.rank(0) - batch_axes) {
    fail(ErrorCode::InvalidArgument, "indices of shape {} with {} batch axes do not fit data of shape {}", indices,
         batch_axes, data);
  }
  Dims shape(indices.begin(), indices.end() - 1);
  for (int64_t i = 0; i < batch_axes; ++i) shape[i] = unify(shape[i], data[i], "the batch sizes");
  shape.append(data.begin() + batch_axes + depth, data.end());
  return shape;
}

void visit_slices(const Shape& shape, const Tensor& indices, int64_t batch_axes, const Compute& compute, Visit visit) {
  const int64_t depth = indices.shape().back();
  const int64_t tuples = element_count({indices.shape().begin(), indices.shape().end() - 1});
  const int64_t per_batch = element_count({indices.shape().begin() + batch_axes, indices.shape().end() - 1});
  const int64_t width = element_count({shape.begin() + batch_axes + depth, shape.end()});
  const auto* index = indices.data<int64_t>();
  for (int64_t tuple = 0; tuple < tuples; ++tuple) {
    compute.check_stop_at(tuple, width);
    int64_t slice = batch_axes == 0 ? 0 : tuple / per_batch;
    for (int64_t i = batch_axes; i < batch_axes + depth; ++i)
      slice = slice * shape[i] + checked_index(*index++, shape[i]);
    visit(tuple * width, slice * width, width);
  }
}

// The private form takes over an Expand of its indices, whose shape is its third input.
class GatherElements final : public Operator {
 public:
  explicit GatherElements(Attributes& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims extent = io.has_input(2) ? expanded_shape(io) : io.shape(1);
    io.set_shape(0, extent);
    if (extent.size() != io.rank(0)) {
      fail(ErrorCode::InvalidArgument, "the indices have shape {}, but must have rank {}", extent, io.rank(0));
    }
    check_element_indices(io.shape(0), extent, attribute_axis(axis_, io.rank(0)));
  }

  void run(Call& io) const override {
    const Tensor& data = io.input(0);
    const Tensor indices = index_input(io, 1);
    Tensor& out = io.output(0);
    const int axis = attribute_axis(axis_, data.rank());
    const auto gather_as = [&]<size_t kSize>() {
      visit_elements(
          data.shape(), indices, out.shape(), axis, io.compute(),
          [source = static_cast<const char*>(data.raw_data()), target = static_cast<char*>(out.raw_data())](
              int64_t to, int64_t from, int64_t) { std::memcpy(target + to * kSize, source + from * kSize, kSize); });
    };
    const int bits = data.type() == ElementType::String ? 0 : bit_width(data.type());
    if (bits == 8) return gather_as.operator()<1>();
    if (bits == 16) return gather_as.operator()<2>();
    if (bits == 32) return gather_as.operator()<4>();
    if (bits == 64) return gather_as.operator()<8>();
    const Mover mover(data, out);
    visit_elements(data.shape(), indices, out.shape(), axis,
                   bit_width(data.type()) < 8 ? io.compute().serial() : io.compute(),
                   [&](int64_t to, int64_t from, int64_t) { mover.copy(from, to); });
  }

 private:
  static Dims expanded_shape(const Inference& io) {
    Dims sizes = sizes_input(io, 2);
    for (Dim& size : sizes) size = checked_size(size);
    return broadcast(io.shape(1), sizes);
  }

  int64_t axis_;
};

class GatherND final : public Operator {
 public:
  explicit GatherND(Attributes& attributes) : batch_axes_(attributes.get<int64_t>("batch_dims", 0)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, picked_shape(io, batch_axes_));
  }

  void run(Call& io) const override {
    const Mover mover(io.input(0), io.output(0));
    visit_slices(io.input(0).shape(), index_input(io, 1), batch_axes_, io.compute(),
                 [&](int64_t to, int64_t from, int64_t count) { mover.copy(from, to, count); });
  }

 private:
  int64_t batch_axes_;
};

// ScatterElements, which has an axis, and ScatterND. Updates of one element apply in order.
class Scatter final : public Operator {
 public:
  Scatter(Attributes& attributes, bool by_element)
      : reduction_(attributes.choice<int>("reduction", {"none", "add", "mul", "max", "min", "mean"})) {
    if (by_element) axis_ = attributes.get<int64_t>("axis", 0);
  }

  void infer(Inference& io) const override {
    infer_like_input(io);
    if (io.type(2) != io.type(0)) {
      fail(ErrorCode::InvalidModel, "the updates have type {}, but the data has type {}", io.type(2), io.type(0));
    }
    const Dims wanted = axis_ ? shape_of_rank(io, 1, io.rank(0)) : picked_shape(io, 0);
    if (axis_) check_element_indices(io.shape(0), wanted, attribute_axis(*axis_, io.rank(0)));
    const Dims updates = shape_of_rank(io, 2, static_cast<int>(wanted.size()));
    for (size_t i = 0; i < wanted.size(); ++i)
      unify(updates[i], wanted[i], "the sizes of the updates and their places");
  }

  void run(Call& io) const override {
    Tensor& out = output_as_copy(io);
    const Tensor& updates = io.input(2);
    if (reduction_ == kMean) return average(io, out);
    if (reduction_ == 0) {
      const Mover mover(updates, out);
      return for_each_update(io, [mover](int64_t from, int64_t to, int64_t count) { mover.copy(from, to, count); });
    }
    using enum cpu::BinaryOp;
    constexpr cpu::BinaryOp kOnNumbers[] = {Add, Mul, Max, Min};
    constexpr cpu::BinaryOp kOnBools[] = {Or, And, Or, And};
    const cpu::BinaryOp op = out.type() == ElementType::Bool ? kOnBools[reduction_ - 1] : kOnNumbers[reduction_ - 1];
    const cpu::BinarySpan combine = cpu::binary_span(op, out.type());
    if (combine == nullptr) unsupported_type(out.type());
    for_each_update(io,
                    [combine, size = element_size(out.type()), target = static_cast<char*>(out.raw_data()),
                     source = static_cast<const char*>(updates.raw_data())](int64_t from, int64_t to, int64_t count) {
                      combine(target + to * size, source + from * size, target + to * size, count);
                    });
  }

 private:
  static constexpr int kMean = 5;

  template <class Visitor>
  void for_each_update(const Call& io, const Visitor& update) const {
    const Tensor& data = io.input(0);
    if (!axis_) return visit_slices(data.shape(), index_input(io, 1), 0, io.compute(), update);
    visit_elements(data.shape(), index_input(io, 1), io.input(1).shape(), attribute_axis(*axis_, data.rank()),
                   io.compute().serial(), update);
  }

  // The data counts as one of the values. Sums are wide enough not to overflow, and integers round down.
  void average(const Call& io, Tensor& out) const {
    const bool is_number = cpu::with_number_type(out.type(), [&]<class T>() {
      using Sum = std::conditional_t<std::is_integral_v<T>, __int128, long double>;
      const Scratch<Sum> sums = io.compute().scratch<Sum>(out.size());
      const Scratch<int64_t> counts = io.compute().scratch<int64_t>(out.size());
      T* values = out.data<T>();
      const T* updates = io.input<T>(2);
      std::copy_n(values, out.size(), sums.data());
      std::fill_n(counts.data(), out.size(), 1);
      const auto add = [&](int64_t from, int64_t to, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          sums[to + i] += updates[from + i];
          ++counts[to + i];
        }
      };
      for_each_update(io, Visit(add));
      for (int64_t i = 0; i < out.size(); ++i) {
        values[i] = static_cast<T>((sums[i] - (std::is_integral_v<T> && sums[i] < 0 ? counts[i] - 1 : 0)) / counts[i]);
      }
    });
    if (!is_number) unsupported_type(out.type());
  }

  int reduction_;
  std::optional<int64_t> axis_;
};

}  // namespace

void add_gather_ops(Registry& ops) {
  ops.add<Gather>("Gather", since(1)).inputs(2).moves_data();
  ops.add<GatherElements>("GatherElements", since(11)).inputs(2).moves_data();
  ops.add<GatherElements>("whimbrel.GatherElements", since(1)).inputs(3).moves_data();
  ops.add<GatherND>("GatherND", since(11)).inputs(2).moves_data();
  ops.add<Scatter>("Scatter", since(9), true).inputs(3).in_place();
  ops.add<Scatter>("ScatterElements", since(11), true).inputs(3).in_place();
  ops.add<Scatter>("ScatterND", since(11), false).inputs(3).in_place();
}

}  // namespace whimbrel
