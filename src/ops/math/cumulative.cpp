#include "cpu/reduce/scan.h"
#include "ops/math/lines.h"
#include "ops/math/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

class Cumulative final : public OperatorWithSpec<CumulativeSpec> {
 public:
  Cumulative(Attributes& attributes, cpu::ScanKind kind) : kind_(kind) {
    if (kind == cpu::ScanKind::LogSumExp) {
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
    with_type<float, double, int32_t, int64_t, uint32_t, uint64_t>(in.type(), []<class T>() {});
    if (is_integer(in.type()) && kind_ == cpu::ScanKind::LogSumExp) unsupported_type(in.type());
    along_axis(io, in, io.output(0), split_at(in.shape(), axis), [&](const Tensor& from, Tensor& to, AxisSplit split) {
      cpu::scan({kind_, spec_.exclusive, spec_.reverse, split.outer, split.length, split.inner}, from, to,
                io.compute());
    });
  }

 private:
  cpu::ScanKind kind_;
  int64_t axis_ = 0;
};

}  // namespace

void add_cumulative_ops(Registry& ops) {
  ops.add<Cumulative>("CumSum", since(11), cpu::ScanKind::Sum).inputs(2).in_place();
  ops.add<Cumulative>("CumProd", since(26), cpu::ScanKind::Product).inputs(2).in_place();
  ops.add<Cumulative>("LogCumSumExp", since(29), cpu::ScanKind::LogSumExp).in_place();
}

}  // namespace whimbrel
