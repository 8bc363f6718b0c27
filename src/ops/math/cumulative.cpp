#include <algorithm>
#include <cmath>

#include "cpu/move/walk.h"
#include "ops/math/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

enum class Kind { Sum, Product, LogSumExp };

double add_logarithms(double a, double b) {
  // Equal infinities have no difference.
  return a == b ? a + std::log(2.0) : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

class Cumulative final : public OperatorWithSpec<CumulativeSpec> {
 public:
  Cumulative(Attributes& attributes, Kind kind) : kind_(kind) {
    if (kind == Kind::LogSumExp) {
      axis_ = attributes.get<int64_t>("axis", 0);
    } else {
      spec_.exclusive = attributes.get("exclusive", false);
      spec_.reverse = attributes.get("reverse", false);
    }
  }

  void infer(Inference& io) const override { infer_like_input(io); }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int axis = io.has_input(1) ? input_axis(scalar_of<int64_t>(io.input(1), "the axis"), in.rank())
                                     : attribute_axis(axis_, in.rank());
    Tensor& out = io.output(0);
    const AxisSplit split = split_at(in.shape(), axis);
    with_type<float, double, int32_t, int64_t, uint32_t, uint64_t>(in.type(), [&]<class T>() {
      io.compute().parallel_ranges(
          split.outer, cpu::rows_per_grain(split.length * split.inner), [&](int64_t begin, int64_t end, int) {
            for (const int64_t size = split.length * split.inner; begin < end; ++begin) {
              scan(in.data<T>() + begin * size, out.data<T>() + begin * size, split, io.compute());
            }
          });
    });
  }

 private:
  // Totals are wide, so that a phase summed over a long signal is rounded once and not at every step.
  template <class T>
  void scan(const T* in, T* out, AxisSplit split, const Compute& compute) const {
    using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    if (std::is_integral_v<T> && kind_ == Kind::LogSumExp) unsupported_type(kElementType<T>);
    constexpr int64_t kStrip = 64;
    for (int64_t column = 0, steps = 0; column < split.inner; column += kStrip) {
      const int64_t width = std::min(kStrip, split.inner - column);
      Total totals[kStrip];
      std::fill_n(totals, width, kind_ == Kind::Product ? 1 : 0);
      for (int64_t i = 0; i < split.length; ++i) {
        compute.check_stop_at(steps++);
        const int64_t row = (spec_.reverse ? split.length - 1 - i : i) * split.inner + column;
        for (int64_t j = 0; j < width; ++j) {
          const Total before = totals[j];
          const auto x = static_cast<Total>(in[row + j]);
          totals[j] = kind_ == Kind::Product ? before * x : before + x;
          if constexpr (!std::is_integral_v<T>) {
            if (kind_ == Kind::LogSumExp && i > 0) totals[j] = add_logarithms(before, x);
          }
          out[row + j] = static_cast<T>(spec_.exclusive ? before : totals[j]);
        }
      }
    }
  }

  Kind kind_;
  int64_t axis_ = 0;
};

}  // namespace

void add_cumulative_ops(Registry& ops) {
  ops.add<Cumulative>("CumSum", since(11), Kind::Sum).inputs(2).in_place();
  ops.add<Cumulative>("CumProd", since(26), Kind::Product).inputs(2).in_place();
  ops.add<Cumulative>("LogCumSumExp", since(29), Kind::LogSumExp).in_place();
}

}  // namespace whimbrel
