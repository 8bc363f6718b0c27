#include "cpu/reduce/softmax.h"

#include <algorithm>

#include "base/threads/denormals.h"
#include "ops/nn/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

enum class Kind { Soft, Log, Hard };

class Softmax final : public OperatorWithSpec<SoftmaxSpec> {
 public:
  Softmax(Attributes& attributes, Kind kind) : kind_(kind) {
    spec_.flattens = attributes.opset() < 13;
    spec_.axis = attributes.get<int64_t>("axis", spec_.flattens ? 1 : -1);
  }

  void infer(Inference& io) const override {
    infer_like_input(io);
    attribute_axis(spec_.axis, io.rank(0));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSplit split = spec_.split(in.shape());
    // The float32 kernel ends at the smallest normal number.
    if (kind_ == Kind::Soft && in.type() == ElementType::Float32 && denormals_wanted() == Denormals::Keep &&
        reaches_denormals(in))
      return run_in_double(io, split);
    with_type<float, double>(in.type(), [&]<class T>() {
      if (kind_ == Kind::Hard) return hardmax(in.data<T>(), io.output<T>(0), split, io.compute());
      cpu::softmax(in.data<T>(), io.output<T>(0), split.outer, split.length, split.inner, kind_ == Kind::Log,
                   io.compute());
    });
  }

 private:
  static bool reaches_denormals(const Tensor& in) {
    constexpr float kNormalSpan = 70;
    const auto [lowest, highest] = std::ranges::minmax(in.values<float>());
    return !(highest - lowest < kNormalSpan);
  }

  static void run_in_double(Call& io, AxisSplit split) {
    Tensor wide = as_type(io, io.input(0), ElementType::Float64);
    cpu::softmax(wide.data<double>(), wide.data<double>(), split.outer, split.length, split.inner, false, io.compute());
    cpu::convert(wide, io.output(0), io.compute());
  }

  template <class T>
  static void hardmax(const T* in, T* out, AxisSplit split, const Compute& compute) {
    for (int64_t line = 0; line < split.outer * split.inner; ++line) {
      compute.check_stop_at(line, split.length);
      const int64_t first = line / split.inner * split.length * split.inner + line % split.inner;
      const int64_t last = first + split.length * split.inner;
      int64_t best = first;
      for (int64_t i = first; i < last; i += split.inner) best = in[i] > in[best] ? i : best;
      for (int64_t i = first; i < last; i += split.inner) out[i] = i == best ? 1 : 0;
    }
  }

  Kind kind_;
};

}  // namespace

void add_softmax_ops(Registry& ops) {
  ops.add<Softmax>("Softmax", since(1), Kind::Soft).in_place();
  ops.add<Softmax>("LogSoftmax", since(1), Kind::Log).in_place();
  ops.add<Softmax>("Hardmax", since(1), Kind::Hard).in_place();
}

}  // namespace whimbrel
