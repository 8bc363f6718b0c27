#include "cpu/vector/softmax.h"

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

enum class Kind { Soft, Log, Hard };

class Softmax final : public Operator {
 public:
  Softmax(Attributes& attributes, Kind kind)
      : kind_(kind), flattens_(attributes.opset() < 13), axis_(attributes.get<int64_t>("axis", flattens_ ? 1 : -1)) {}

  void infer(Inference& io) const override {
    infer_like_input(io);
    attribute_axis(axis_, io.rank(0));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    AxisSplit split = split_at(in.shape(), attribute_axis(axis_, in.rank()));
    if (flattens_) split = {split.outer, split.length * split.inner, 1};
    with_type<float, double>(in.type(), [&]<class T>() {
      if (kind_ == Kind::Hard) return hardmax(in.data<T>(), io.output<T>(0), split);
      cpu::softmax(in.data<T>(), io.output<T>(0), split.outer, split.length, split.inner, kind_ == Kind::Log,
                   io.compute());
    });
  }

 private:
  template <class T>
  static void hardmax(const T* in, T* out, AxisSplit split) {
    for (int64_t line = 0; line < split.outer * split.inner; ++line) {
      const int64_t first = line / split.inner * split.length * split.inner + line % split.inner;
      const int64_t last = first + split.length * split.inner;
      int64_t best = first;
      for (int64_t i = first; i < last; i += split.inner) best = in[i] > in[best] ? i : best;
      for (int64_t i = first; i < last; i += split.inner) out[i] = i == best ? 1 : 0;
    }
  }

  Kind kind_;
  // Before opset 13, all dimensions from the axis on count as one.
  bool flattens_;
  int64_t axis_;
};

}  // namespace

void add_softmax_ops(Registry& ops) {
  ops.add<Softmax>("Softmax", since(1), Kind::Soft).in_place();
  ops.add<Softmax>("LogSoftmax", since(1), Kind::Log).in_place();
  ops.add<Softmax>("Hardmax", since(1), Kind::Hard).in_place();
}

}  // namespace whimbrel
