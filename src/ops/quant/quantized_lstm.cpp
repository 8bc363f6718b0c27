#include "cpu/int8/integer_product.h"
#include "model/graph/constant.h"
#include "ops/quant/parameters.h"
#include "ops/recurrent/layer.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Quantizes its input afresh for each call: the whole sequence, or one step's hidden states.
class QuantizedProjection final : public cpu::Projection<float> {
 public:
  QuantizedProjection(const cpu::IntegerWeights& weights, std::span<const float> scales, std::span<const int32_t> zeros)
      : weights_(weights), scales_(scales), zeros_(zeros) {}

  void apply(const float* in, int64_t rows, float* out, int64_t /*step*/, Compute& compute) const override {
    const cpu::CodeFormat format = dynamic_format(in, rows * weights_.depth(), compute);
    cpu::integer_gemm(weights_, rows,
                      {.x = in,
                       .x_type = ElementType::Float32,
                       .x_scale = {&format.scale, 1},
                       .x_zero = {&format.zero, 1},
                       .w_zero = zeros_,
                       .scale = scales_,
                       .out = out,
                       .out_type = ElementType::Float32},
                      compute);
  }

 private:
  const cpu::IntegerWeights& weights_;
  std::span<const float> scales_;
  std::span<const int32_t> zeros_;
};

using Directions = std::vector<cpu::IntegerWeights>;

// Unlike those of LSTM, the weights are [directions, depth, 4 * hidden size].
Directions pack(const void* data, ElementType type, const Shape& shape) {
  Directions packed;
  for (int64_t i = 0; i < shape[0]; ++i) {
    packed.emplace_back(cpu::ConvSpec{shape[1], shape[2]},
                        cpu::IntegerSource{static_cast<const char*>(data) + i * shape[1] * shape[2],
                                           type == ElementType::Int8, 1, shape[2]});
  }
  return packed;
}

class QuantizedLstm final : public OperatorWithSpec<RecurrentLayer> {
 public:
  explicit QuantizedLstm(Attributes& attributes) : OperatorWithSpec({attributes, cpu::CellKind::Lstm}) {}

  void infer(Inference& io) const override {
    RecurrentLayer::infer_types(io);
    expect_floats(io, RecurrentLayer::kX, "the input");
    std::array<Dims, 2> shapes;
    for (int side = 0; side < 2; ++side) {
      const ElementType type = io.type(kWeights + side);
      if (!is_byte(type)) fail(ErrorCode::InvalidModel, "the weights have type {}, but must be int8 or uint8", type);
      const Dims weights = shape_of_rank(io, kWeights + side, 3);
      shapes[side] = {weights[0], weights[2], weights[1]};
      expect_floats(io, kScales + 2 * side, "the scale");
      expect_type(io, kZeros + 2 * side, type, "the zero point");
      for (const int index : {kScales + 2 * side, kZeros + 2 * side}) {
        const Dims given = io.shape(index);
        if (may_equal(given, {spec_.directions()}) || may_equal(given, {spec_.directions(), weights[2]})) continue;
        fail(ErrorCode::InvalidModel, "a scale or zero point has shape {}, but must have shape [{}] or [{}, {}]", given,
             spec_.directions(), spec_.directions(), weights[2]);
      }
    }
    spec_.infer_shapes(io, shapes[0], shapes[1]);
  }

  void prepare(Preparation& load) override {
    for (int side = 0; side < 2; ++side) {
      Constant* weights = load.constant(kWeights + side);
      if (weights == nullptr || !is_byte(weights->type()) || weights->shape().size() != 3 ||
          weights->shape()[0] != spec_.directions()) {
        continue;
      }
      packed_[side] = weights->derived<Directions>(
          "quantized recurrent", [&] { return pack(weights->unaligned_data(), weights->type(), weights->shape()); });
      load.release(kWeights + side);
    }
  }

  void run(Call& io) const override {
    std::array<Directions, 2> unshared;
    std::array<Tensor, 2> zeros;
    std::optional<QuantizedProjection> products[2][2];
    std::array<cpu::Projections<float>, 2> projections{};
    for (int side = 0; side < 2; ++side) {
      const Tensor& weights = io.input(kWeights + side);
      if (!packed_[side]) unshared[side] = pack(weights.raw_data(), weights.type(), weights.shape());
      zeros[side] = as_type(io, io.input(kZeros + 2 * side), ElementType::Int32);
      for (int64_t i = 0; i < spec_.directions(); ++i) {
        const auto share = [&](auto list) {
          return list.subspan(i * list.size() / spec_.directions(), list.size() / spec_.directions());
        };
        (side == 0 ? projections[i].input : projections[i].hidden) = &products[side][i].emplace(
            (packed_[side] ? *packed_[side] : unshared[side])[i], share(io.input(kScales + 2 * side).values<float>()),
            share(zeros[side].values<int32_t>()));
      }
    }
    spec_.run(io, io.input(RecurrentLayer::kHiddenWeights).shape()[1], projections);
  }

 private:
  // Input positions for the input's weights. Those for the hidden state's weights come next.
  static constexpr int kWeights = RecurrentLayer::kInputWeights;
  static constexpr int kScales = 8;
  static constexpr int kZeros = 9;

  std::array<std::shared_ptr<const Directions>, 2> packed_;
};

}  // namespace

void add_quantized_lstm_ops(Registry& ops) {
  ops.add<QuantizedLstm>("com.microsoft.DynamicQuantizeLSTM", since(1)).inputs(3, 12);
}

}  // namespace whimbrel
