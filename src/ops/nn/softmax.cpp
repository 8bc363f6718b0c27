#include "cpu/reduce/softmax.h"

#include <algorithm>

#include "base/threads/denormals.h"
#include "ops/math/lines.h"
#include "ops/math/reduce.h"
#include "ops/nn/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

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
      if (kind_ == Kind::Hard) return hardmax<T>(io, split);
      along_axis(io, in, io.output(0), split, [&](const Tensor& from, Tensor& to, AxisSplit own) {
        cpu::softmax(from.data<T>(), to.data<T>(), own.outer, own.length, own.inner, kind_ == Kind::Log, io.compute());
      });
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
  static void hardmax(Call& io, AxisSplit split) {
    const Scratch<int64_t> positions = io.compute().scratch<int64_t>(split.outer * split.inner);
    find_extremes(io, cpu::Reduction::Max, io.input(0), split, false, positions.data());
    fill_zeros(io.output(0));
    const int64_t* position = positions.data();
    for (T *out = io.output<T>(0), *end = out + io.output(0).size(); out != end; out += split.length * split.inner) {
      for (int64_t i = 0; i < split.inner; ++i) out[*position++ * split.inner + i] = 1;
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
