// Normalisations without learnt parameters.
#include <algorithm>
#include <cmath>

#include "cpu/elementwise/spans.h"
#include "cpu/move/walk.h"
#include "ops/math/reduce.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

template <class Function>
void replace_each(Tensor& tensor, const Function& function) {
  with_type<float, double>(tensor.type(), [&]<class T>() {
    for (T& x : tensor.values<T>()) x = static_cast<T>(function(x));
  });
}

class LpNormalization final : public Operator {
 public:
  explicit LpNormalization(Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), p_(attributes.get<int64_t>("p", 2)) {
    if (p_ != 1 && p_ != 2) fail(ErrorCode::InvalidModel, "attribute 'p' is {}, but must be 1 or 2", p_);
  }

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    AxisSet axes(in.rank(), false);
    axes[attribute_axis(axis_, in.rank())] = true;
    Tensor norm = io.temporary(in.type(), reduced_shape(in.shape(), axes));
    reduce_axes(io, p_ == 1 ? cpu::Reduction::SumOfMagnitudes : cpu::Reduction::SumOfSquares, in, axes, norm);
    // A vector of zeros stays zero.
    replace_each(norm, [](auto sum) { return sum == 0 ? 1 : sum; });
    if (p_ == 2) cpu::apply(cpu::UnaryKind::Sqrt, norm, norm, io.compute());
    cpu::binary(cpu::BinaryOp::Div, in, norm, io.output(0), io.compute());
  }

 private:
  int64_t axis_;
  int64_t p_;
};

class MeanVarianceNormalization final : public Operator {
 public:
  explicit MeanVarianceNormalization(Attributes& attributes)
      : axes_(attributes.get("axes", Ints{0, 2, 3})), epsilon_(attributes.get("epsilon", 1e-9F)) {}

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    AxisSet axes(in.rank(), axes_.empty());
    for (const int64_t axis : axes_) axes[attribute_axis(axis, in.rank())] = true;
    const Tensor mean = mean_over(io, cpu::Reduction::Sum, in, axes);
    Tensor& out = io.output(0);
    cpu::binary(cpu::BinaryOp::Sub, in, mean, out, io.compute());
    Tensor deviation = mean_over(io, cpu::Reduction::SumOfSquares, out, axes);
    replace_each(deviation, [&](double variance) { return std::sqrt(variance) + epsilon_; });
    cpu::binary(cpu::BinaryOp::Div, out, deviation, out, io.compute());
  }

 private:
  Ints axes_;
  float epsilon_;
};

class LocalResponseNormalization final : public Operator {
 public:
  explicit LocalResponseNormalization(Attributes& attributes)
      : size_(attributes.require<int64_t>("size")),
        alpha_(attributes.get("alpha", 1e-4F)),
        beta_(attributes.get("beta", 0.75F)),
        bias_(attributes.get("bias", 1.0F)) {
    if (size_ < 1) fail(ErrorCode::InvalidModel, "attribute 'size' is {}, but must be positive", size_);
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, shape_of_rank(io, 0, 2, INT_MAX));
  }

  void run(Call& io) const override {
    const AxisSplit split = split_at(io.input(0).shape(), 1);
    with_type<float, double>(io.output_type(0), [&]<class T>() {
      const T* in = io.input<T>(0);
      T* out = io.output<T>(0);
      const auto planes = [&](int64_t plane, int64_t end, int) {
        for (; plane < end; ++plane) {
          const int64_t channel = plane % split.length;
          const int64_t first = plane - std::min(channel, (size_ - 1) / 2);
          const int64_t last = plane + std::min(split.length - 1 - channel, size_ / 2);
          for (int64_t i = 0; i < split.inner; ++i) {
            T sum = 0;
            for (int64_t c = first; c <= last; ++c) sum += in[c * split.inner + i] * in[c * split.inner + i];
            const T base = bias_ + alpha_ / static_cast<T>(size_) * sum;
            const T divisor = beta_ == 0.75F ? std::sqrt(base * std::sqrt(base)) : std::pow(base, T{beta_});
            out[plane * split.inner + i] = in[plane * split.inner + i] / divisor;
          }
        }
      };
      io.compute().parallel_ranges(split.outer * split.length, cpu::rows_per_grain(16 * split.inner), planes);
    });
  }

 private:
  int64_t size_;
  float alpha_;
  float beta_;
  float bias_;
};

}  // namespace

void add_rescale_ops(Registry& ops) {
  ops.add<LpNormalization>("LpNormalization", since(1)).in_place();
  ops.add<MeanVarianceNormalization>("MeanVarianceNormalization", since(9)).in_place();
  ops.add<LocalResponseNormalization>("LRN", since(1));
}

}  // namespace whimbrel
