#include "ops/registry.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Cast, and CastLike, which takes the type from its second input.
class Cast final : public Operator {
 public:
  Cast(Attributes& attributes, bool like)
      : to_(like ? ElementType::Undefined : attributes.require<ElementType>("to")),
        rounding_{attributes.get("saturate", true),
                  attributes.choice<cpu::Rounding::Direction>("round_mode", {"up", "down", "nearest"})} {}

  void infer(Inference& io) const override {
    io.set_type(0, to_ == ElementType::Undefined ? io.type(1) : to_);
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    if (io.input(0).type() == io.output_type(0)) return io.set_output(0, io.input(0));
    cpu::convert(io.input(0), io.output(0), io.compute(), rounding_);
  }

 private:
  ElementType to_;
  cpu::Rounding rounding_;
};

class BitCast final : public Operator {
 public:
  explicit BitCast(Attributes& attributes) : to_(attributes.require<ElementType>("to")) {}

  void infer(Inference& io) const override {
    io.set_type(0, to_);
    if (to_ == ElementType::String || bit_width(io.type(0)) != bit_width(to_)) {
      fail(ErrorCode::InvalidModel, "the bits of type {} cannot be read as {}", io.type(0), to_);
    }
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    // A bool must be 0 or 1.
    cpu::convert(in.raw_data(), to_ == ElementType::Bool ? ElementType::UInt8 : to_, io.output(0).raw_data(), to_,
                 in.size(), io.compute());
  }

 private:
  ElementType to_;
};

}  // namespace

void add_cast_ops(Registry& ops) {
  ops.add<Cast>("Cast", since(6), false).elementwise().keeps_half();
  ops.add<Cast>("CastLike", since(15), true).inputs(2).keeps_half();
  ops.add<BitCast>("BitCast", since(26)).keeps_half();
}

}  // namespace whimbrel
