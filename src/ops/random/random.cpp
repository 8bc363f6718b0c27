#include "cpu/random/random.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

class RandomOperator : public Operator {
 protected:
  explicit RandomOperator(Attributes& attributes)
      : type_(attributes.find<ElementType>("dtype")), seed_(attributes.get("seed", 0.0F)) {}

  uint64_t next_key(const Call& io) const { return mix(io.random_seed(), std::bit_cast<uint32_t>(seed_)); }

  std::optional<ElementType> type_;

 private:
  float seed_;
};

enum class Distribution { Normal, Uniform };

class RandomFill final : public RandomOperator {
 public:
  RandomFill(Attributes& attributes, Distribution distribution)
      : RandomOperator(attributes),
        normal_(distribution == Distribution::Normal),
        first_(attributes.get(normal_ ? "mean" : "low", 0.0F)),
        second_(attributes.get(normal_ ? "scale" : "high", 1.0F)) {
    if (attributes.has_input(0)) return;
    for (const int64_t size : attributes.require<Ints>("shape")) {
      if (size < 0) fail(ErrorCode::InvalidModel, "attribute 'shape' holds the negative size {}", size);
      shape_.push_back(size);
    }
  }

  void infer(Inference& io) const override {
    const ElementType type = type_ ? *type_ : io.has_input(0) ? io.type(0) : ElementType::Float32;
    if (!is_floating(type)) fail(ErrorCode::InvalidModel, "it gives floats, but is asked for {}", type);
    io.set_type(0, type);
    io.set_shape(0, io.has_input(0) ? io.shape(0) : shape_);
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    const bool narrow = is_half(out.type());
    Tensor values = narrow ? io.temporary(ElementType::Float32, out.shape()) : out;
    with_type<float, double>(values.type(), [&]<class T>() {
      (normal_ ? cpu::fill_normal<T> : cpu::fill_uniform<T>)(next_key(io), first_, second_, values.data<T>(),
                                                             values.size(), io.compute());
    });
    if (narrow) cpu::convert(values, out, io.compute());
  }

 private:
  bool normal_;
  float first_;
  float second_;
  Dims shape_;
};

class Bernoulli final : public RandomOperator {
 public:
  explicit Bernoulli(Attributes& attributes) : RandomOperator(attributes) {}

  void infer(Inference& io) const override {
    if (!is_floating(io.type(0))) unsupported_type(io.type(0));
    io.set_type(0, type_ ? *type_ : io.type(0));
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const Tensor chances = as_type(io, io.input(0), ElementType::Float64);
    Tensor draws = io.temporary(ElementType::Bool, chances.shape());
    const uint64_t key = next_key(io);
    io.compute().parallel_ranges(draws.size(), cpu::kStreamGrain, [&](int64_t i, int64_t end, int /*worker*/) {
      for (; i < end; ++i) draws.data<bool>()[i] = cpu::uniform_at(key, i) < chances.data<double>()[i];
    });
    cpu::convert(draws, io.output(0), io.compute());
  }
};

class Multinomial final : public RandomOperator {
 public:
  explicit Multinomial(Attributes& attributes)
      : RandomOperator(attributes), samples_(attributes.get<int64_t>("sample_size", 1)) {
    if (samples_ < 0) fail(ErrorCode::InvalidModel, "attribute 'sample_size' is negative");
    if (!type_) type_ = ElementType::Int32;
    if (type_ != ElementType::Int32 && type_ != ElementType::Int64)
      fail(ErrorCode::InvalidModel, "attribute 'dtype' is {}, but must be int32 or int64", *type_);
  }

  void infer(Inference& io) const override {
    if (!is_floating(io.type(0))) unsupported_type(io.type(0));
    io.set_type(0, *type_);
    io.set_shape(0, {shape_of_rank(io, 0, 2)[0], samples_});
  }

  void run(Call& io) const override {
    const int64_t classes = io.input(0).shape()[1];
    if (classes == 0) fail(ErrorCode::InvalidArgument, "there are no classes to draw from");
    Tensor sums = io.temporary(ElementType::Float64, io.input(0).shape());
    cpu::convert(io.input(0), sums, io.compute());
    io.compute().parallel_for(sums.shape()[0], [&](int64_t row, int /*worker*/) {
      const std::span<double> logits(sums.data<double>() + row * classes, classes);
      const double largest = *std::max_element(logits.begin(), logits.end());
      double total = 0;
      for (double& value : logits) value = total += std::exp(value - largest);
      if (std::isnan(total)) fail(ErrorCode::InvalidArgument, "row {} of the logits gives no distribution", row);
    });
    Tensor draws = io.temporary(ElementType::Int64, io.output_shape(0));
    const uint64_t key = next_key(io);
    io.compute().parallel_ranges(draws.size(), 1024, [&](int64_t i, int64_t end, int /*worker*/) {
      for (; i < end; ++i) {
        const double* row = sums.data<double>() + i / samples_ * classes;
        const double point = cpu::uniform_at(key, i) * row[classes - 1];
        draws.data<int64_t>()[i] = std::upper_bound(row, row + classes - 1, point) - row;
      }
    });
    cpu::convert(draws, io.output(0), io.compute());
  }

 private:
  int64_t samples_;
};

}  // namespace

void add_random_ops(Registry& ops) {
  ops.add<RandomFill>("RandomNormal", since(1), Distribution::Normal).inputs(0).random();
  ops.add<RandomFill>("RandomUniform", since(1), Distribution::Uniform).inputs(0).random();
  ops.add<RandomFill>("RandomNormalLike", since(1), Distribution::Normal).keeps_half().random();
  ops.add<RandomFill>("RandomUniformLike", since(1), Distribution::Uniform).keeps_half().random();
  ops.add<Bernoulli>("Bernoulli", since(15)).keeps_half().random();
  ops.add<Multinomial>("Multinomial", since(7)).keeps_half().random();
}

}  // namespace whimbrel
