#include <array>

#include "cpu/convert/convert.h"
#include "cpu/elementwise/binary.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/linear/matrix_product.h"
#include "ops/linear/real_rows.h"
#include "ops/linear/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

MatMulSpec read_product(Attributes& attributes, const std::string& suffix = {}) {
  return {attributes.get("transA" + suffix, false), attributes.get("transB" + suffix, false),
          attributes.get("alpha" + suffix, 1.0F)};
}

MatrixProduct product_of(const MatMulSpec& spec) { return {spec.transpose_a, spec.transpose_b, spec.alpha}; }

class MatMul final : public OperatorWithSpec<MatMulSpec> {
 public:
  explicit MatMul(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, 1));
    io.set_shape(0, product_.shape(io.shape(0), io.shape(1)));
  }

  void prepare(Preparation& load) override { product_.prepare(load, 1); }
  void run(Call& io) const override { product_.run(io, io.input(0), io.input(1), io.output(0)); }

 private:
  MatrixProduct product_;
};

class Gemm final : public OperatorWithSpec<MatMulSpec> {
 public:
  explicit Gemm(Attributes& attributes)
      : OperatorWithSpec(read_product(attributes)), product_(product_of(spec_)), any_rank_(attributes.opset() >= 29) {
    spec_.beta = attributes.get("beta", 1.0F);
    if (attributes.opset() < 7) attributes.ignore({"broadcast"});
  }

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, 2));
    if (!any_rank_) io.set_shape(0, {Dim::unknown(), Dim::unknown()});
    const Dims shape = product_.shape(any_rank_ ? io.shape(0) : shape_of_rank(io, 0, 2), shape_of_rank(io, 1, 2));
    io.set_shape(0, shape);
    if (io.has_input(2)) expect_broadcasts_to(io.shape(2), shape, "C");
  }

  void prepare(Preparation& load) override { product_.prepare(load, 1); }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    product_.run(io, io.input(0), io.input(1), out);
    const float alpha = out.type() == ElementType::Float32 ? 1 : spec_.alpha;
    const bool adds = io.has_input(2) && spec_.beta != 0;
    if (alpha == 1 && (!adds || spec_.beta == 1)) {
      if (adds) cpu::binary(cpu::BinaryOp::Add, out, io.input(2), out, io.compute());
      return;
    }
    // The coefficients are floats whatever the type, so an integer result is rounded once, at the end.
    Tensor sum = scaled(io, out, alpha);
    if (adds) cpu::binary(cpu::BinaryOp::Add, sum, scaled(io, io.input(2), spec_.beta), sum, io.compute());
    cpu::convert(sum, out, io.compute());
  }

 private:
  static Tensor scaled(Call& io, const Tensor& tensor, double factor) {
    Tensor wide = io.temporary(ElementType::Float64, tensor.shape());
    cpu::convert(tensor, wide, io.compute());
    cpu::binary(cpu::BinaryOp::Mul, wide, Tensor::view(ElementType::Float64, {}, &factor), wide, io.compute());
    return wide;
  }

  MatrixProduct product_;
  bool any_rank_;
};

// Inputs: a, b, and those of FusedEpilogue.
class FusedMatMul final : public OperatorWithSpec<MatMulSpec> {
 public:
  explicit FusedMatMul(Attributes& attributes)
      : OperatorWithSpec(read_product(attributes)), product_(product_of(spec_)), epilogue_(attributes) {
    spec_.activation = epilogue_.activation();
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    io.set_shape(0, FusedEpilogue::output_shape(io, product_.shape(io.shape(0), io.shape(1))));
  }

  void prepare(Preparation& load) override { product_.prepare(load, 1, optional_floats(load, FusedEpilogue::kScale)); }

  void run(Call& io) const override {
    const Shape sums = to_shape(product_.shape(to_dims(io.input(0).shape()), to_dims(io.input(1).shape())));
    epilogue_.run(io, sums, [&](float* out, const cpu::Epilogue& epilogue) {
      product_.run(io, io.input(0), io.input(1), out, epilogue, optional_floats(io, FusedEpilogue::kScale));
    });
  }

 private:
  MatrixProduct product_;
  FusedEpilogue epilogue_;
};

// One left factor against several constant matrices. Inputs: a, then the weights, bias and scale for each output.
class MatMulGroup final : public Operator {
 public:
  explicit MatMulGroup(Attributes& attributes) {
    for (int i = 0; i < attributes.outputs(); ++i) {
      const std::string suffix = std::to_string(i);
      members_.push_back(
          {product_of(read_product(attributes, suffix)), read_activation(attributes, suffix), 1 + 3 * i});
    }
  }

  void infer(Inference& io) const override {
    for (int i = 0; i < io.outputs(); ++i) io.set_type(i, ElementType::Float32);
    for (int i = 0; i < io.outputs(); ++i)
      io.set_shape(i, members_[i].product.shape(io.shape(0), io.shape(members_[i].weights)));
  }

  void prepare(Preparation& load) override {
    std::vector<WeightInput> inputs;
    for (const Member& member : members_) {
      const auto input = member.product.weight_input(load, member.weights, optional_floats(load, member.weights + 2));
      if (!input) return;
      inputs.push_back(*input);
    }
    packed_ = pack_weights(load, inputs);
  }

  void run(Call& io) const override {
    const Tensor& a = io.input(0);
    detail::InlineVector<WeightProduct> products;
    for (int i = 0; i < io.outputs(); ++i) {
      const Member& member = members_[i];
      const cpu::Epilogue epilogue{.bias = optional_floats(io, member.weights + 1).data(),
                                   .activation = member.activation};
      if (!packed_.empty()) {
        products.push_back({packed_[i].get(), io.output<float>(i), epilogue});
      } else {
        member.product.run(io, a, io.input(member.weights), io.output<float>(i), epilogue,
                           optional_floats(io, member.weights + 2));
      }
    }
    if (products.empty()) return;
    const int64_t rows = element_count({a.shape().begin(), a.shape().end() - 1});
    multiply_real_rows(io, a.data<float>(), rows, {products.data(), products.size()});
  }

 private:
  struct Member {
    MatrixProduct product;
    cpu::Activation activation;
    int weights;
  };
  std::vector<Member> members_;
  std::vector<std::shared_ptr<const PackedWeights>> packed_;
};

}  // namespace

void add_matmul_ops(Registry& ops) {
  ops.add<MatMul>("MatMul", since(1)).inputs(2);
  ops.add<Gemm>("Gemm", since(1)).inputs(2, 3);
  ops.add<FusedMatMul>("whimbrel.MatMul", since(1)).inputs(2, 5).in_place(FusedEpilogue::kResidual);
  ops.add<MatMulGroup>("whimbrel.MatMulGroup", since(1)).inputs(2, kAnyNumber);
}

}  // namespace whimbrel
