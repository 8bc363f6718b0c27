// What the passes make of the arithmetic around attention.
#include <algorithm>
#include "cpu/attention/masks.h"
#include "cpu/attention/rotary.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/transformer/heads.h"

namespace whimbrel {
namespace {

// x * cos + concat(-x's second half, x's first half) * sin. With `swap`, axes 1 and 2 of x are exchanged first.
class Rotary final : public Operator {
 public:
  explicit Rotary(Attributes& attributes) : swap_(attributes.require<bool>("swap")) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    Dims x = shape_of_rank(io, 0, 4);
    if (swap_) std::swap(x[1], x[2]);
    io.set_shape(0, broadcast(broadcast(x, io.shape(1)), io.shape(2)));
  }

  void run(Call& io) const override {
    const Heads<float> out(io.output(0), 0);
    cpu::HeadView<const float> in = broadcast_view<float>(io.input(0));
    if (swap_) std::swap(in.head_stride, in.row_stride);
    cpu::rotate({.batches = out.shape[0],
                 .heads = out.shape[1],
                 .rows = out.shape[2],
                 .depth = out.shape[3],
                 .pairs = out.shape[3] / 2,
                 .in = in,
                 .out = out.writable(),
                 .cos = broadcast_view<float>(io.input(1)),
                 .sin = broadcast_view<float>(io.input(2)),
                 .second_angle = out.shape[3] / 2},
                io.compute());
  }

 private:
  bool swap_;
};

// |a - b| <= distance
class Near final : public Operator {
 public:
  explicit Near(Attributes& attributes) : distance_(attributes.require<int64_t>("distance")) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Bool);
    common_type(io, 0, 1);
    io.set_shape(0, broadcast(io.shape(0), io.shape(1)));
  }

  void run(Call& io) const override { cpu::near(io.input(0), io.input(1), distance_, io.output(0), io.compute()); }

 private:
  int64_t distance_;
};

// [a, b, c, d] as [a * b, c, d].
class MergeBatch final : public ViewOperator {
 public:
  explicit MergeBatch(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims shape = shape_of_rank(io, 0, 4);
    io.set_shape(0, {shape[0] * shape[1], shape[2], shape[3]});
  }
};

// The shape of two values of rank 4 that are joined along axis 2.
class AppendedShape final : public Operator {
 public:
  explicit AppendedShape(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Int64);
    io.set_shape(0, {4});
    concatenated_shape(
        2, [&](int i) { return shape_of_rank(io, i, 4); }, 2);
  }

  void run(Call& io) const override {
    const Dims sizes = concatenated_shape(
        2, [&](int i) { return to_dims(io.input(i).shape()); }, 2);
    std::ranges::copy(to_shape(sizes), io.output<int64_t>(0));
  }
};

}  // namespace

void add_fused_transformer_ops(Registry& ops) {
  ops.add<Rotary>("whimbrel.Rotary", since(1)).inputs(3);
  ops.add<Near>("whimbrel.Near", since(1)).inputs(2);
  ops.add<AppendedShape>("whimbrel.AppendedShape", since(1)).inputs(2);
  ops.add<MergeBatch>("whimbrel.MergeBatch", since(1)).view();
}

}  // namespace whimbrel
