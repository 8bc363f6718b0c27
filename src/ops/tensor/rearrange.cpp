// Operators that reorder or repeat all of a tensor's elements.
#include <algorithm>

#include "cpu/move/transpose.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"
#include "ops/tensor/specs.h"

namespace whimbrel {
namespace {

class Transpose final : public OperatorWithSpec<TransposeSpec> {
 public:
  explicit Transpose(Attributes& attributes) {
    const Ints order = attributes.get("perm", Ints());
    const auto rank = static_cast<int64_t>(order.size());
    Shape seen(rank, 0);
    for (const int64_t axis : order) {
      spec_.permutation.push_back(attribute_axis(axis, rank));
      if (seen[spec_.permutation.back()]++ != 0)
        fail(ErrorCode::InvalidModel, "attribute 'perm' names axis {} twice", axis);
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const auto rank = static_cast<int>(spec_.permutation.size());
    if (rank > 0) io.set_shape(0, Dims(rank, Dim::unknown()));
    const Dims shape = rank == 0 ? io.shape(0) : shape_of_rank(io, 0, rank);
    Dims result;
    for (const int64_t axis : spec_.order(io.rank(0))) result.push_back(shape[axis]);
    io.set_shape(0, std::move(result));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const Shape axes = spec_.order(in.rank());
    // Moving axes of size 1 leaves every element where it is.
    Shape moved;
    for (const int64_t axis : axes) {
      if (in.shape()[axis] != 1) moved.push_back(axis);
    }
    if (std::is_sorted(moved.begin(), moved.end())) return io.set_output(0, in.reshaped(io.output_shape(0)));
    Mover(in, io.output(0)).copy(cpu::transposing_walk(in.shape(), axes), 0, 0, io.compute());
  }
};

class Expand final : public Operator {
 public:
  explicit Expand(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims target = sizes_input(io, 1);
    for (Dim& size : target) size = checked_size(size);
    io.set_shape(0, broadcast(io.shape(0), target));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const Shape shape = io.output_shape(0);
    if (element_count(shape) == in.size()) return io.set_output(0, in.reshaped(shape));
    Mover(in, io.output(0)).copy(cpu::Walk(shape, {&in.shape()}), 0, 0, io.compute());
  }
};

class Tile final : public Operator {
 public:
  explicit Tile(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims repeats = sizes_input(io, 1);
    Dims shape = shape_of_rank(io, 0, static_cast<int>(repeats.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * checked_size(repeats[axis]);
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    const Shape from = cpu::dense_strides(in.shape());
    const Shape to = cpu::dense_strides(out.shape());
    cpu::Walk walk;
    for (int axis = 0; axis < in.rank(); ++axis) {
      const int64_t size = in.shape()[axis];
      walk.add_axis(out.shape()[axis] / size, {to[axis] * size, 0});
      walk.add_axis(size, {to[axis], from[axis]});
    }
    Mover(in, out).copy(walk, 0, 0, io.compute());
  }
};

// DepthToSpace and SpaceToDepth.
class Blocks final : public Operator {
 public:
  Blocks(Attributes& attributes, bool to_space)
      : block_(attributes.require<int64_t>("blocksize")),
        depth_first_(attributes.choice<bool>("mode", {"DCR", "CRD"})),
        to_space_(to_space) {
    if (block_ < 1) fail(ErrorCode::InvalidModel, "attribute 'blocksize' is {}, but must be positive", block_);
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims in = shape_of_rank(io, 0, 4);
    const auto part = [&](Dim size, Dim parts) {
      if (differ(size / parts * parts, size)) {
        fail(ErrorCode::InvalidArgument, "shape {} does not divide into blocks of {}", in, block_);
      }
      return size / parts;
    };
    const Dim area = Dim(block_) * block_;
    io.set_shape(0, to_space_ ? Dims{in[0], part(in[1], area), in[2] * block_, in[3] * block_}
                              : Dims{in[0], in[1] * area, part(in[2], block_), part(in[3], block_)});
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    const Shape& deep = to_space_ ? in.shape() : out.shape();
    const int64_t channels = deep[1] / (block_ * block_);
    Shape shape{deep[0], channels, deep[2], block_, deep[3], block_};
    Shape order = depth_first_ ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4};
    if (to_space_) {
      const Shape wide = shape;
      const Shape forward = order;
      for (int axis = 0; axis < 6; ++axis) {
        shape[axis] = wide[forward[axis]];
        order[forward[axis]] = axis;
      }
    }
    Mover(in, out).copy(cpu::transposing_walk(shape, order), 0, 0, io.compute());
  }

 private:
  int64_t block_;
  bool depth_first_;
  bool to_space_;
};

}  // namespace

void add_rearrange_ops(Registry& ops) {
  ops.add<Transpose>("Transpose", since(1)).moves_data();
  ops.add<Expand>("Expand", since(8)).inputs(2).moves_data();
  ops.add<Tile>("Tile", since(6)).inputs(2).moves_data();
  ops.add<Blocks>("DepthToSpace", since(1), true).moves_data();
  ops.add<Blocks>("SpaceToDepth", since(1), false).moves_data();
}

}  // namespace whimbrel
