#include "cpu/reduce/normalize.h"

#include <algorithm>
#include <cmath>

#include "cpu/elementwise/binary.h"
#include "ops/math/reduce.h"
#include "ops/nn/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using cpu::BinaryOp;

// LayerNormalization, and RMSNormalization, which does not centre.
class LayerNormalization final : public OperatorWithSpec<LayerNormSpec> {
 public:
  LayerNormalization(Attributes& attributes, bool center)
      : OperatorWithSpec({attributes.get<int64_t>("axis", -1), attributes.get("epsilon", 1e-5F), center}),
        stash_type_(attributes.get<int64_t>("stash_type", 0) == 0 ? ElementType::Float32
                                                                  : attributes.require<ElementType>("stash_type")) {}

  void infer(Inference& io) const override {
    for (const int i : {1, 2}) io.set_type(i, stash_type_);
    io.set_type(0, io.type(spec_.center ? 0 : 1));
    Dims shape = io.shape(0);
    io.set_shape(0, shape);
    if (io.outputs() > 1) {
      std::fill(shape.begin() + attribute_axis(spec_.axis, io.rank(0)), shape.end(), 1);
      for (const int i : {1, 2}) io.set_shape(i, shape);
    }
    expect_broadcasts_to(io.shape(1), io.shape(0), "the scale");
    if (io.has_input(2)) expect_broadcasts_to(io.shape(2), io.shape(0), "the bias");
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);  // First, while nothing else holds the input whose memory it may take.
    const ElementType type = out.type();
    const Tensor in = as_type(io, io.input(0), type);
    const Tensor scale = as_type(io, io.input(1), type);
    const Tensor bias = io.has_input(2) ? as_type(io, io.input(2), type) : Tensor();
    const int axis = attribute_axis(spec_.axis, in.rank());
    const AxisSplit split = split_at(in.shape(), axis);
    const int64_t length = split.length * split.inner;
    const auto is_row = [&](const Tensor& parameter) {
      const Shape& shape = parameter.shape();
      const int leading = std::max(parameter.rank() - (in.rank() - axis), 0);
      return parameter.size() == length && element_count({shape.begin(), shape.begin() + leading}) == 1;
    };
    const bool fused = is_row(scale) && (!io.has_input(2) || is_row(bias));
    Tensor statistics[2];
    for (const int i : {0, 1}) {
      if (io.has_output(i + 1)) statistics[i] = io.temporary(type, io.output_shape(i + 1));
    }
    with_type<float, double>(type, [&]<class T>() {
      cpu::normalize(cpu::Normalization<T>{.in = in.data<T>(),
                                           .out = out.data<T>(),
                                           .rows = split.outer,
                                           .channels = length,
                                           .scale = fused ? scale.data<T>() : nullptr,
                                           .bias = fused ? static_cast<const T*>(bias.raw_data()) : nullptr,
                                           .epsilon = spec_.epsilon,
                                           .center = spec_.center,
                                           .mean = static_cast<T*>(statistics[0].raw_data()),
                                           .inverse_deviation = static_cast<T*>(statistics[1].raw_data())},
                     io.compute());
    });
    if (!fused) cpu::binary(BinaryOp::Mul, out, scale, out, io.compute());
    if (!fused && io.has_input(2)) cpu::binary(BinaryOp::Add, out, bias, out, io.compute());
    for (const int i : {0, 1}) {
      if (io.has_output(i + 1)) cpu::convert(statistics[i], io.output(i + 1), io.compute());
    }
  }

 private:
  ElementType stash_type_;
};

enum class Grouping { Instance, InstanceChannelsLast, Group };

class GroupNormalization final : public OperatorWithSpec<GroupNormSpec> {
 public:
  GroupNormalization(Attributes& attributes, Grouping grouping)
      : OperatorWithSpec({attributes.get("epsilon", 1e-5F)}),
        channels_last_(grouping == Grouping::InstanceChannelsLast) {
    if (grouping != Grouping::Group) return;
    spec_.groups = attributes.require<int64_t>("num_groups");
    if (spec_.groups < 1)
      fail(ErrorCode::InvalidModel, "attribute 'num_groups' is {}, but must be positive", spec_.groups);
    per_group_ = attributes.opset() < 21;
    attributes.ignore({"stash_type"});
  }

  void infer(Inference& io) const override {
    infer_like_input(io);
    common_type(io, 0, 2);
    const Dims shape = shape_of_rank(io, 0, 2, INT_MAX);
    const Dim channels = channels_last_ ? shape.back() : shape[1];
    if (spec_.groups > 0 && differ(channels / spec_.groups * spec_.groups, channels)) {
      fail(ErrorCode::InvalidArgument, "{} channels do not divide into {} groups", channels, spec_.groups);
    }
    for (const int i : {1, 2}) {
      unify(product(io.shape(i)), per_group_ ? spec_.groups : channels, "the numbers of parameters and of channels");
    }
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int64_t samples = in.shape()[0];
    if (channels_last_) {
      const int64_t channels = in.shape().back();
      return cpu::normalize_channels_last(in.data<float>(), io.output<float>(0), samples,
                                          in.size() / samples / channels, channels, io.input<float>(1),
                                          io.input<float>(2), spec_.epsilon, io.compute());
    }
    const int64_t groups = spec_.groups > 0 ? spec_.groups : in.shape()[1];
    const int64_t channels = io.input(1).size() / groups;
    with_type<float, double>(in.type(), [&]<class T>() {
      cpu::normalize(cpu::Normalization<T>{in.data<T>(), io.output<T>(0), samples * groups, channels,
                                           in.size() / (samples * groups * channels), io.input<T>(1), io.input<T>(2),
                                           groups, spec_.epsilon},
                     io.compute());
    });
  }

 private:
  bool channels_last_;
  bool per_group_ = false;
};

class BatchNormalization final : public OperatorWithSpec<BatchNormSpec> {
 public:
  explicit BatchNormalization(Attributes& attributes)
      : OperatorWithSpec({attributes.get("epsilon", 1e-5F), attributes.get("spatial", true),
                          attributes.get("training_mode", false)}),
        momentum_(attributes.get("momentum", 0.9F)) {
    attributes.ignore({"is_test"});
    for (int i = spec_.training ? 3 : 1; i < attributes.outputs(); ++i) {
      if (attributes.has_output(i)) fail(ErrorCode::UnsupportedOperator, "output {} needs training_mode", i);
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, io.shape(0));
    for (const int i : {1, 2}) io.set(i, io.facts(i + 2));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSplit split = layout(io);
    const auto parameter = [&](int index) {
      return as_type(io, io.input(index), in.type()).reshaped({split.length, 1});
    };
    Tensor mean = parameter(3);
    Tensor variance = parameter(4);
    if (spec_.training) train(io, in.reshaped({split.outer, split.length, split.inner}), mean, variance);
    const Tensor scale = parameter(1);
    const Tensor bias = parameter(2);
    Tensor factor = io.temporary(in.type(), scale.shape());
    with_type<float, double>(in.type(), [&]<class T>() {
      T* factors = factor.data<T>();
      for (int64_t c = 0; c < split.length; ++c) {
        factors[c] = scale.data<T>()[c] / std::sqrt(variance.data<T>()[c] + spec_.epsilon);
      }
    });
    if (in.type() == ElementType::Float32) {
      return cpu::apply(cpu::ChannelAffine{mean.data<float>(), factor.data<float>(), bias.data<float>()},
                        in.data<float>(), io.output<float>(0), split.outer, split.length, split.inner, io.compute());
    }
    Tensor out = io.output(0).reshaped({split.outer, split.length, split.inner});
    cpu::binary(BinaryOp::Sub, in.reshaped(out.shape()), mean, out, io.compute());
    cpu::binary(BinaryOp::Mul, out, factor, out, io.compute());
    cpu::binary(BinaryOp::Add, out, bias, out, io.compute());
  }

 private:
  AxisSplit layout(const Call& io) const {
    const Tensor& in = io.input(0);
    AxisSplit split = in.rank() < 2 ? AxisSplit{in.size(), 1, 1} : split_at(in.shape(), 1);
    // Old exporters wrote spatial=0 beside one parameter a channel, so the parameters decide.
    if (!spec_.spatial && io.input(1).size() != split.length) split = {split.outer, split.length * split.inner, 1};
    for (int i = 1; i <= 4; ++i) unify(io.input(i).size(), split.length, "the numbers of parameters and of channels");
    return split;
  }

  // Replaces the statistics by those of the batch, and gives the running ones.
  void train(Call& io, const Tensor& in, Tensor& mean, Tensor& variance) const {
    const AxisSet axes{true, false, true};
    mean = mean_over(io, cpu::Reduction::Sum, in, axes).reshaped(mean.shape());
    Tensor centered = io.temporary(in.type(), in.shape());
    cpu::binary(BinaryOp::Sub, in, mean, centered, io.compute());
    variance = mean_over(io, cpu::Reduction::SumOfSquares, centered, axes);
    for (const int i : {1, 2}) {
      if (!io.has_output(i)) continue;
      const Tensor old = as_type(io, io.input(i + 2), ElementType::Float64);
      const Tensor batch = as_type(io, i == 1 ? mean : variance, ElementType::Float64);
      Tensor running = io.temporary(ElementType::Float64, old.shape());
      for (int64_t c = 0; c < old.size(); ++c) {
        running.data<double>()[c] = std::lerp(batch.data<double>()[c], old.data<double>()[c], double{momentum_});
      }
      cpu::convert(running, io.output(i), io.compute());
    }
  }

  float momentum_;
};

}  // namespace

void add_normalize_ops(Registry& ops) {
  ops.add<LayerNormalization>("LayerNormalization", since(1), true).inputs(2, 3).in_place();
  ops.add<LayerNormalization>("RMSNormalization", since(23), false).inputs(2).in_place();
  ops.add<GroupNormalization>("GroupNormalization", since(18), Grouping::Group).inputs(3).in_place();
  ops.add<GroupNormalization>("InstanceNormalization", since(1), Grouping::Instance).inputs(3).in_place();
  ops.add<GroupNormalization>("whimbrel.InstanceNormalization", since(1), Grouping::InstanceChannelsLast)
      .inputs(3)
      .in_place();
  ops.add<BatchNormalization>("BatchNormalization", since(1)).inputs(5).in_place();
}

}  // namespace whimbrel
