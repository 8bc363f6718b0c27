#include "cpu/elementwise/binary.h"
#include "cpu/move/walk.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// An Add or Mul, and perhaps a Relu, between DequantizeLinear and QuantizeLinear. The lists "scales", "zeros" and
// "signed" describe the two inputs and the output.
class CodeArithmetic final : public OperatorWithSpec<cpu::CodeArithmetic> {
 public:
  explicit CodeArithmetic(Attributes& attributes) {
    const auto scales = attributes.require<Floats>("scales");
    const auto zeros = attributes.require<Ints>("zeros");
    const auto signs = attributes.require<Ints>("signed");
    const auto format = [&](size_t i) {
      return cpu::CodeFormat{scales[i], static_cast<int32_t>(zeros[i]), signs[i] != 0};
    };
    spec_ = {format(0), format(1), format(2), attributes.get("multiplies", false)};
    if (attributes.get("relu", false)) spec_.low = 0;
  }

  void infer(Inference& io) const override {
    io.set_type(0, spec_.out.is_signed ? ElementType::Int8 : ElementType::UInt8);
    io.set_shape(0, broadcast(io.shape(0), io.shape(1)));
  }

  void run(Call& io) const override {
    const Tensor a = spread(io, io.input(0));
    const Tensor b = spread(io, io.input(1));
    auto* out = static_cast<char*>(io.output(0).raw_data());
    io.compute().parallel_ranges(a.size(), cpu::kStreamGrain, [&](int64_t begin, int64_t end, int) {
      cpu::combine_codes(spec_, static_cast<const char*>(a.raw_data()) + begin,
                         static_cast<const char*>(b.raw_data()) + begin, out + begin, end - begin);
    });
  }

 private:
  // The input under the output's shape.
  static Tensor spread(Call& io, const Tensor& input) {
    const Shape shape = io.output_shape(0);
    if (input.size() == element_count(shape)) return input;
    Tensor whole = io.temporary(input.type(), shape);
    cpu::binary(cpu::BinaryOp::Max, input, input, whole, io.compute());
    return whole;
  }
};

}  // namespace

void add_code_arithmetic_ops(Registry& ops) {
  ops.add<CodeArithmetic>("whimbrel.CodeArithmetic", since(1)).inputs(2).elementwise();
}

}  // namespace whimbrel
