// Element-wise operators of two or more inputs.
#include "ops/math/arithmetic.h"

#include <optional>

#include "cpu/elementwise/spans.h"
#include "ops/characters.h"
#include "ops/math/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using cpu::BinaryOp;

// From this opset on, binary operators broadcast as NumPy does.
constexpr int kNumpyBroadcasting = 7;

class Binary : public OperatorWithSpec<BinarySpec> {
 public:
  Binary(Attributes& attributes, BinaryOp op) : op_(op) {
    if (attributes.opset() >= kNumpyBroadcasting || op == BinaryOp::PRelu) return;
    const bool broadcasts = attributes.get("broadcast", false);
    const std::optional<int64_t> axis = attributes.find<int64_t>("axis");
    if (broadcasts) spec_.axis = axis;
  }

  void infer(Inference& io) const override {
    io.set_type(0, cpu::is_comparison(op_) ? ElementType::Bool : io.type(0));
    if (op_ != BinaryOp::Pow) common_type(io, 0, 1);
    io.set_shape(0, broadcast(io.shape(0), aligned(io.shape(1), io.rank(0))));
  }

  void run(Call& io) const override {
    const Tensor& a = io.input(0);
    if (spec_.axis) return compute(io, a, io.input(1).reshaped(aligned(io.input(1).shape(), a.rank())));
    compute(io, a, io.input(1));
  }

 protected:
  virtual void compute(Call& io, const Tensor& a, const Tensor& b) const {
    if (op_ == BinaryOp::Pow || op_ == BinaryOp::Mod || op_ == BinaryOp::Fmod) io.mark_generic();
    cpu::binary(op_, a, b, io.output(0), io.compute());
  }

 private:
  template <class Sizes>
  Sizes aligned(Sizes shape, int rank) const {
    if (!spec_.axis || shape.empty() || shape.size() >= rank) return shape;
    const int following = rank - attribute_axis(*spec_.axis, rank);
    while (shape.size() < following) shape.push_back(1);
    return shape;
  }

  BinaryOp op_;
};

class PRelu final : public Binary {
 public:
  explicit PRelu(Attributes& attributes) : Binary(attributes, BinaryOp::PRelu) {
    // The slope used to be one value a channel.
    if (attributes.opset() < kNumpyBroadcasting) spec_.axis = 1;
  }
};

class Mod final : public Binary {
 public:
  explicit Mod(Attributes& attributes)
      : Binary(attributes, attributes.get("fmod", false) ? BinaryOp::Fmod : BinaryOp::Mod) {}
};

class BitShift final : public Binary {
 public:
  explicit BitShift(Attributes& attributes) : Binary(attributes, direction(attributes)) {}

 private:
  static BinaryOp direction(Attributes& attributes) {
    attributes.require<std::string>("direction");
    return attributes.choice<bool>("direction", {"LEFT", "RIGHT"}) ? BinaryOp::ShiftRight : BinaryOp::ShiftLeft;
  }
};

class Pow final : public Binary {
 public:
  explicit Pow(Attributes& attributes) : Binary(attributes, BinaryOp::Pow) {}

 private:
  void compute(Call& io, const Tensor& base, const Tensor& exponent) const override {
    if (exponent.size() == 1 && simple_power(io, base, exponent)) return;
    if (base.type() == exponent.type()) return Binary::compute(io, base, exponent);
    const ElementType wide =
        is_integer(base.type()) && is_integer(exponent.type()) ? ElementType::Int64 : ElementType::Float64;
    io.mark_generic();
    Tensor power = io.temporary(wide, io.output_shape(0));
    cpu::binary(BinaryOp::Pow, as_type(io, base, wide), as_type(io, exponent, wide), power, io.compute());
    cpu::convert(power, io.output(0), io.compute());
  }

  static bool simple_power(Call& io, const Tensor& base, const Tensor& exponent) {
    const auto power = scalar_of<double>(exponent, "the exponent");
    if (power == 2 && is_integer(exponent.type()) && is_integer(base.type()) && bit_width(base.type()) >= 8) {
      cpu::apply(cpu::integer_span(cpu::IntegerFunction::Square, base.type()), base, io.output(0), io.compute());
      return true;
    }
    if (base.type() != ElementType::Float32 && base.type() != ElementType::Float64) return false;
    const Tensor* x = &base;
    const auto apply = [&](cpu::UnaryKind kind) {
      cpu::apply(kind, *x, io.output(0), io.compute());
      x = &io.output(0);
    };
    if (power == 2 || power == 4 || power == -2) {
      apply(cpu::UnaryKind::Square);
    } else if (power == 3) {
      apply(cpu::UnaryKind::Cube);
    } else if (power == 0.5 || power == -0.5) {
      apply(cpu::UnaryKind::Sqrt);
    } else if (power != -1) {
      return false;
    }
    if (power == 4) apply(cpu::UnaryKind::Square);
    if (power < 0) apply(cpu::UnaryKind::Reciprocal);
    return true;
  }
};

// Sum, Mean, Min and Max.
class Variadic final : public Operator {
 public:
  Variadic(Attributes& /*attributes*/, BinaryOp op, bool averages) : op_(op), averages_(averages) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    common_type(io, 0, io.inputs() - 1);
    infer_broadcast_of_all(io);
  }

  void run(Call& io) const override {
    const int count = io.inputs();
    if (count == 1) return io.set_output(0, io.input(0));
    // The output may be the memory of an input that is listed again later, so only the last step writes it.
    Tensor partial = count > 2 ? io.temporary(io.output_type(0), io.output_shape(0)) : Tensor();
    for (int i = 1; i < count; ++i) {
      cpu::binary(op_, i == 1 ? io.input(0) : partial, io.input(i), i + 1 < count ? partial : io.output(0),
                  io.compute());
    }
    if (!averages_) return;
    const Tensor divisor = as_type(io, Tensor::view(ElementType::Int32, {}, &count), io.output_type(0));
    cpu::binary(BinaryOp::Div, io.output(0), divisor, io.output(0), io.compute());
  }

 private:
  BinaryOp op_;
  bool averages_;
};

class Where final : public Operator {
 public:
  explicit Where(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(1));
    common_type(io, 1, 2);
    if (io.type(0) != ElementType::Bool) {
      fail(ErrorCode::InvalidModel, "the condition has type {}, but must be bool", io.type(0));
    }
    infer_broadcast_of_all(io);
  }

  void run(Call& io) const override {
    for (const int choice : {1, 2}) count_broadcast(io.input(choice), io.output(0));
    cpu::select(io.input(0), io.input(1), io.input(2), io.output(0), io.compute());
  }
};

}  // namespace

void add_arithmetic_ops(Registry& ops) {
  using Line = std::pair<const char*, BinaryOp>;
  for (const auto& [name, op] : {Line{"Add", BinaryOp::Add},
                                 {"Sub", BinaryOp::Sub},
                                 {"Mul", BinaryOp::Mul},
                                 {"Div", BinaryOp::Div},
                                 {"And", BinaryOp::And},
                                 {"Or", BinaryOp::Or},
                                 {"Xor", BinaryOp::Xor},
                                 {"Equal", BinaryOp::Equal},
                                 {"Less", BinaryOp::Less},
                                 {"Greater", BinaryOp::Greater}}) {
    ops.add<Binary>(name, since(1), op).inputs(2).in_place();
    ops.add<Binary>(name, since(kNumpyBroadcasting), op).inputs(2).elementwise();
  }
  ops.add<Binary>("LessOrEqual", since(12), BinaryOp::LessOrEqual).inputs(2).elementwise();
  ops.add<Binary>("GreaterOrEqual", since(12), BinaryOp::GreaterOrEqual).inputs(2).elementwise();
  ops.add<Binary>("BitwiseAnd", since(18), BinaryOp::And).inputs(2).elementwise();
  ops.add<Binary>("BitwiseOr", since(18), BinaryOp::Or).inputs(2).elementwise();
  ops.add<Binary>("BitwiseXor", since(18), BinaryOp::Xor).inputs(2).elementwise();
  ops.add<BitShift>("BitShift", since(11)).inputs(2).elementwise();
  ops.add<Mod>("Mod", since(10)).inputs(2).elementwise();
  ops.add<Pow>("Pow", since(1)).inputs(2).in_place();
  ops.add<Pow>("Pow", since(kNumpyBroadcasting)).inputs(2).elementwise();
  ops.add<PRelu>("PRelu", since(1)).inputs(2).in_place();
  ops.add<PRelu>("PRelu", since(kNumpyBroadcasting)).inputs(2).elementwise();
  ops.add<Variadic>("Sum", since(1), BinaryOp::Add, false).inputs(1, kAnyNumber).elementwise();
  ops.add<Variadic>("Mean", since(1), BinaryOp::Add, true).inputs(1, kAnyNumber).elementwise();
  ops.add<Variadic>("Min", since(1), BinaryOp::Min, false).inputs(1, kAnyNumber).elementwise();
  ops.add<Variadic>("Max", since(1), BinaryOp::Max, false).inputs(1, kAnyNumber).elementwise();
  ops.add<Where>("Where", since(9)).inputs(3).elementwise().in_place(2).moves_data();
}

}  // namespace whimbrel
