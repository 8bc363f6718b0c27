// Element-wise operators from bytes to bytes.
#include <algorithm>
#include <array>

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

// Any function of one byte. The list "table" has the results' bits, by the bits of the input.
class CodeTable final : public Operator {
 public:
  explicit CodeTable(Attributes& attributes) : type_(attributes.require<ElementType>("to")) {
    const auto entries = attributes.require<Ints>("table");
    std::copy_n(entries.begin(), std::min(entries.size(), table_.size()), table_.begin());
  }

  void infer(Inference& io) const override {
    io.set_type(0, type_);
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const auto* in = static_cast<const uint8_t*>(io.input(0).raw_data());
    auto* out = static_cast<uint8_t*>(io.output(0).raw_data());
    io.compute().parallel_ranges(io.input(0).size(), cpu::kStreamGrain, [&](int64_t begin, int64_t end, int) {
      cpu::look_up_codes(table_.data(), in + begin, out + begin, end - begin);
    });
  }

 private:
  ElementType type_;
  std::array<uint8_t, 256> table_{};
};

}  // namespace

void add_code_arithmetic_ops(Registry& ops) {
  ops.add<CodeArithmetic>("whimbrel.CodeArithmetic", since(1)).inputs(2).elementwise();
  ops.add<CodeTable>("whimbrel.CodeTable", since(1)).elementwise();
}

}  // namespace whimbrel
