// Operators that keep a tensor's shape and replace a part of it.
#include <algorithm>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

class Trilu final : public Operator {
 public:
  explicit Trilu(Attributes& attributes) : upper_(attributes.get("upper", true)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, shape_of_rank(io, 0, 2, INT_MAX));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSplit split = split_at(in.shape(), in.rank() - 2);
    const int64_t columns = split.inner;
    const int64_t diagonal =
        std::clamp(io.has_input(1) ? scalar_of<int64_t>(io.input(1), "k") : 0, -split.length, columns);
    fill_zeros(io.output(0));
    const Mover mover(in, io.output(0));
    for (int64_t row = 0; row < split.outer * split.length; ++row) {
      io.compute().check_stop_at(row, columns);
      const int64_t cut = std::clamp<int64_t>(row % split.length + diagonal + (upper_ ? 0 : 1), 0, columns);
      const int64_t first = row * columns + (upper_ ? cut : 0);
      mover.copy(first, first, upper_ ? columns - cut : cut);
    }
  }

 private:
  bool upper_;
};

class ReverseSequence final : public Operator {
 public:
  explicit ReverseSequence(Attributes& attributes) : batch_axis_(attributes.get<int64_t>("batch_axis", 1)) {
    const auto time_axis = attributes.get<int64_t>("time_axis", 0);
    if ((batch_axis_ != 0 && batch_axis_ != 1) || time_axis != 1 - batch_axis_) {
      fail(ErrorCode::InvalidModel, "the batch and time axes are {} and {}, but must be 0 and 1 in either order",
           batch_axis_, time_axis);
    }
  }

  void infer(Inference& io) const override {
    infer_like_input(io);
    unify(shape_of_rank(io, 0, 2, INT_MAX)[batch_axis_], product(io.shape(1)), "the numbers of sequences and lengths");
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const Tensor lengths = index_input(io, 1);
    const Shape strides = cpu::dense_strides(in.shape());
    const int64_t steps = in.shape()[1 - batch_axis_];
    const int64_t step = strides[1 - batch_axis_];
    const Mover mover(in, io.output(0));
    int64_t first = 0;
    int64_t copies = 0;
    for (const int64_t length : lengths.values<int64_t>()) {
      if (length < 0 || length > steps) {
        fail(ErrorCode::InvalidArgument, "the length {} is outside the range [0, {}]", length, steps);
      }
      for (int64_t t = 0; t < steps; ++t) {
        io.compute().check_stop_at(copies++, strides[1]);
        mover.copy(first + (t < length ? length - 1 - t : t) * step, first + t * step, strides[1]);
      }
      first += strides[batch_axis_];
    }
  }

 private:
  int64_t batch_axis_;
};

class TensorScatter final : public Operator {
 public:
  explicit TensorScatter(Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        circular_(attributes.choice<bool>("mode", {"linear", "circular"})) {}

  void infer(Inference& io) const override {
    infer_like_input(io);
    const Dims cache = io.shape(0);
    const int axis = attribute_axis(axis_, io.rank(0));
    if (axis == 0) fail(ErrorCode::InvalidModel, "the sequence axis cannot be the batch axis");
    const Dims update = shape_of_rank(io, 1, io.rank(0));
    for (int i = 0; i < cache.size(); ++i) {
      if (i != axis) unify(cache[i], update[i], "the sizes of the cache and the update");
    }
    if (io.has_input(2)) unify(cache[0], product(io.shape(2)), "the numbers of samples and of write indices");
  }

  void run(Call& io) const override {
    Tensor& cache = output_as_copy(io);
    const int axis = attribute_axis(axis_, cache.rank());
    const auto [outer, capacity, width] = split_at(cache.shape(), axis);
    const int64_t count = io.input(1).shape()[axis];
    const Tensor starts = io.has_input(2) ? index_input(io, 2) : Tensor();
    const Mover mover(io.input(1), cache);
    // The cache may be the caller's own, so nothing is written before all is checked.
    Shape firsts = io.has_input(2) ? Shape(starts.values<int64_t>().begin(), starts.values<int64_t>().end())
                                   : Shape(cache.shape()[0], 0);
    for (int64_t& start : firsts) {
      if (circular_) start = (start % capacity + capacity) % capacity;
      if (start < 0 || count > capacity - (circular_ ? 0 : start)) {
        fail(ErrorCode::InvalidArgument, "{} positions from index {} do not fit a cache of {}", count, start, capacity);
      }
    }
    for (int64_t line = 0; line < outer; ++line) {
      const int64_t start = firsts[line / (outer / cache.shape()[0])];
      const int64_t straight = std::min(count, capacity - start);
      mover.copy(line * count * width, (line * capacity + start) * width, straight * width);
      mover.copy((line * count + straight) * width, line * capacity * width, (count - straight) * width);
    }
  }

 private:
  int64_t axis_;
  bool circular_;
};

}  // namespace

void add_overwrite_ops(Registry& ops) {
  ops.add<Trilu>("Trilu", since(14)).inputs(1, 2).moves_data();
  ops.add<ReverseSequence>("ReverseSequence", since(10)).inputs(2).moves_data();
  ops.add<TensorScatter>("TensorScatter", since(24)).inputs(2, 3).in_place().updates_cache(0, 0).moves_data();
}

}  // namespace whimbrel
