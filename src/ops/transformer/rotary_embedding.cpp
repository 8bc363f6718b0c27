#include <algorithm>

#include "cpu/attention/rotary.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"
#include "ops/transformer/angles.h"
#include "ops/transformer/specs.h"

namespace whimbrel {

int64_t checked_position(int64_t position, const Tensor& table) {
  if (position >= 0 && position < table.shape()[0]) return position;
  fail(ErrorCode::InvalidArgument, "position {} is outside the {} rows of the rotary tables", position,
       table.shape()[0]);
}

Angles Angles::at(const Call& io, const Tensor& cos, const Tensor& sin, const Tensor& positions) {
  const int64_t pairs = cos.shape()[1];
  const auto rows_of = [&](const Tensor& table) {
    Tensor rows = io.temporary(ElementType::Float32, {positions.shape()[0], positions.shape()[1], pairs});
    float* next = rows.data<float>();
    for (const int64_t position : positions.values<int64_t>()) {
      next = std::copy_n(table.data<float>() + checked_position(position, table) * pairs, pairs, next);
    }
    return rows;
  };
  return {rows_of(cos), rows_of(sin)};
}

void Angles::rotate(const Call& io, const Heads<float>& in, const Heads<float>& out, int64_t pairs,
                    bool interleaved) const {
  const Shape strides = broadcast_strides(cos.shape(), 3);
  cpu::rotate({.batches = in.shape[0],
               .heads = in.shape[1],
               .rows = in.shape[2],
               .depth = in.shape[3],
               .pairs = pairs,
               .interleaved = interleaved,
               .in = in.view,
               .out = out.writable(),
               .cos = {cos.data<float>(), strides[0], 0, strides[1], 1},
               .sin = {sin.data<float>(), strides[0], 0, strides[1], 1}},
              io.compute());
}

Tensor counted_positions(const Call& io, const Shape& starts, int64_t length) {
  Tensor positions = io.temporary(ElementType::Int64, {static_cast<int64_t>(starts.size()), length});
  auto* next = positions.data<int64_t>();
  for (const int64_t start : starts) {
    for (int64_t i = 0; i < length; ++i) *next++ = (Dim(start) + i).number();
  }
  return positions;
}

Tensor RotarySpec::positions_of(const Call& io, int64_t length) const {
  return io.input(positions).rank() == 2 ? io.input(positions)
                                         : counted_positions(io, io.input_ints(positions), length);
}

Dim table_pairs(const Inference& io, int cos, int rank) {
  const Dims shape = shape_of_rank(io, cos, rank);
  const Dims other = shape_of_rank(io, cos + 1, rank);
  for (int axis = 0; axis < rank; ++axis) unify(shape[axis], other[axis], "the sizes of the cosine and sine tables");
  return shape.back();
}

namespace {

class RotaryEmbedding final : public OperatorWithSpec<RotarySpec> {
 public:
  RotaryEmbedding(Attributes& attributes, bool standard)
      : OperatorWithSpec({.standard = standard,
                          .cos = standard ? 1 : 2,
                          .positions = standard ? 3 : 1,
                          .heads = read_head_count(attributes, "num_heads", false),
                          .turned = attributes.get<int64_t>("rotary_embedding_dim", 0),
                          .interleaved = attributes.get("interleaved", false)}) {
    if (spec_.turned < 0)
      fail(ErrorCode::InvalidModel, "attribute 'rotary_embedding_dim' is {}, but must not be negative", spec_.turned);
    // Neither changes what ONNX Runtime computes on a CPU.
    if (!standard) attributes.ignore({"scale", "is_packed_batching"});
  }

  void infer(Inference& io) const override {
    infer_like_input(io);
    single_or_half(io, 0);
    const Dim pairs = table_pairs(io, spec_.cos, io.has_input(spec_.positions) ? 2 : 3);
    const Dims x = head_shape(io, 0, spec_.heads_of(io.shape(0), pairs));
    const int64_t turned = spec_.turned > 0 ? spec_.turned : x[3].number();
    if (turned % 2 != 0 || turned > x[3].number()) {
      fail(ErrorCode::InvalidArgument, "cannot turn {} of a head's {} elements in pairs", turned, x[3]);
    }
    if (spec_.standard || differ(2 * pairs, x[3]))
      unify(pairs, turned / 2, "the numbers of pairs in the tables and to turn");
    if (!io.has_input(spec_.positions))
      return expect_broadcasts_to(io.shape(spec_.cos), {x[0], x[2], pairs}, "cos_cache");
    if (!spec_.standard && io.rank(spec_.positions) < 2) {
      unify(product(io.shape(spec_.positions)), 1, "the numbers of first positions given and needed");
    } else {
      expect_broadcasts_to(shape_of_rank(io, spec_.positions, 2), {x[0], x[2]}, "position_ids");
    }
  }

  void run(Call& io) const override {
    const int64_t count = spec_.heads_of(to_dims(io.input(0).shape()), io.input(spec_.cos).shape().back());
    const Heads<float> in(io.input(0), count);
    Angles angles{io.input(spec_.cos), io.input(spec_.cos + 1)};
    if (io.has_input(spec_.positions))
      angles = Angles::at(io, angles.cos, angles.sin, spec_.positions_of(io, in.length()));
    angles.rotate(io, in, Heads<float>(io.output(0), count), (spec_.turned > 0 ? spec_.turned : in.shape[3]) / 2,
                  spec_.interleaved);
  }
};

}  // namespace

void add_rotary_embedding_ops(Registry& ops) {
  ops.add<RotaryEmbedding>("RotaryEmbedding", since(23), true).inputs(3, 4);
  ops.add<RotaryEmbedding>("com.microsoft.RotaryEmbedding", since(1), false).inputs(4);
}

}  // namespace whimbrel
