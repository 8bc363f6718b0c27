#include "ops/quant/block_matmul.h"

#include "cpu/blocks/block_product.h"
#include "cpu/convert/packed.h"
#include "cpu/gemm/block.h"
#include "model/graph/builder.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/quant/grouped_weights.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/tensor/as_type.h"

#include <algorithm>

namespace whimbrel {
namespace {

using enum ElementType;

// Keeps products of two sizes far from overflow.
constexpr int64_t kLargestSize = int64_t{1} << 28;

Floats to_floats(const Tensor& tensor) {
  Floats values(tensor.size());
  if (!values.empty()) cpu::convert_serially(tensor.raw_data(), tensor.type(), values.data(), Float32, tensor.size());
  return values;
}

constexpr int kRows = 0;

// One matrix of weights, and the node's inputs that hold it.
class BlockFactor {
 public:
  struct Inputs {
    int codes;
    int bias;
    int column_scales;
    int scales;
    int zeros;
  };

  BlockFactor(Attributes& attributes, Inputs inputs, const std::string& suffix)
      : in_(inputs),
        depth_(attributes.require<int64_t>("K")),
        columns_(attributes.require<int64_t>("N" + suffix)),
        bits_(attributes.get<int64_t>("bits", 4)),
        block_(attributes.require<int64_t>("block_size")),
        may_round_(attributes.get<int64_t>("accuracy_level", 0) == 4),
        layout_(static_cast<BlockLayout>(attributes.get<int64_t>("layout", 0))),
        has_zeros_(attributes.has_input(in_.zeros)) {
    if (attributes.get<int64_t>("weight_prepacked", 0) != 0)
      fail(ErrorCode::UnsupportedOperator, "weights that are packed for another provider are not supported");
    if (bits_ != 2 && bits_ != 4 && bits_ != 8)
      fail(ErrorCode::InvalidModel, "attribute 'bits' is {}, but must be 2, 4 or 8", bits_);
    if (block_ <= 0 || block_ % 16 != 0 || block_ > kLargestSize)
      fail(ErrorCode::InvalidModel, "attribute 'block_size' is {}, but must be a multiple of 16", block_);
    if (std::min(depth_, columns_) <= 0 || std::max(depth_, columns_) > kLargestSize)
      fail(ErrorCode::InvalidModel, "K is {} and N is {}, but must be from 1 to {}", depth_, columns_, kLargestSize);
  }

  // Checks the inputs, and gives the shape of the sums.
  Dims infer(Inference& io) const {
    expect_floats(io, kRows, "the input");
    expect_floats(io, in_.scales, "the scale");
    expect_floats(io, in_.bias, "the bias");
    expect_count(io, in_.bias, columns_, "the bias");
    if (layout_ == BlockLayout::Bytes) {
      expect_type(io, in_.codes, UInt8, "the tensor of weights");
      expect_count(io, in_.codes, Dim(columns_) * blocks() * (block_ * bits_ / 8), "the tensor of weights");
      expect_count(io, in_.scales, columns_ * blocks(), "the scale");
      const bool packed = io.has_input(in_.zeros) && io.type(in_.zeros) == UInt8;
      if (!packed) expect_floats(io, in_.zeros, "the zero point");
      expect_count(io, in_.zeros, columns_ * (packed ? zero_bytes() : blocks()), "the zero point");
    }
    const Dims a = io.shape(kRows);
    if (a.empty() || differ(a.back(), depth_))
      fail(ErrorCode::InvalidArgument, "the input has shape {}, but its last size must be {}", a, depth_);
    return sums_shape(a);
  }

  void prepare(Preparation& load) {
    Constant* codes = load.constant(in_.codes);
    Constant* scales = load.constant(in_.scales);
    Constant* zeros = load.constant(in_.zeros);
    if (codes == nullptr || scales == nullptr || !fits(codes->size(), scales->size(), zeros)) return;
    if (zeros == nullptr && has_zeros_) return;
    const std::span column_scales = optional_floats(load, in_.column_scales);
    const Ints identity{depth_,
                        columns_,
                        bits_,
                        block_,
                        static_cast<int64_t>(layout_),
                        reinterpret_cast<intptr_t>(scales),
                        reinterpret_cast<intptr_t>(zeros)};
    packed_ = codes->derived<cpu::BlockWeights>(packing_key("blocks", identity, column_scales), [&] {
      return pack(load.compute(), codes->unaligned_data(), codes->type(), scales->tensor(),
                  zeros != nullptr ? &zeros->tensor() : nullptr, column_scales);
    });
    for (const int index : {in_.codes, in_.scales}) load.release(index);
    if (zeros != nullptr) load.release(in_.zeros);
  }

  // Packs them for this run, unless they were at load.
  std::shared_ptr<const cpu::BlockWeights> weights(Call& io) const {
    io.count_flops(2 * io.input(kRows).size() * columns_);
    if (packed_) return packed_;
    return std::make_shared<const cpu::BlockWeights>(
        pack(io.compute(), io.input(in_.codes).raw_data(), io.input(in_.codes).type(), io.input(in_.scales),
             io.has_input(in_.zeros) ? &io.input(in_.zeros) : nullptr, optional_floats(io, in_.column_scales)));
  }

  void multiply(Call& io, std::span<const cpu::BlockProduct> products) const {
    cpu::block_gemm(io.input<float>(kRows), io.input(kRows).size() / depth_, products, may_round_, io.compute());
  }

  const float* bias(const Call& io) const { return optional_floats(io, in_.bias).data(); }

  template <class Sizes>
  Sizes sums_shape(Sizes a) const {
    a.back() = columns_;
    return a;
  }

 private:
  int64_t blocks() const { return divide_up(depth_, block_); }
  int64_t zero_bytes() const { return divide_up(blocks() * bits_, 8); }

  // Older files flatten these inputs, so only their sizes count.
  static void expect_count(const Inference& io, int index, Dim count, std::string_view what) {
    if (!io.has_input(index) || !differ(product(io.shape(index)), count)) return;
    fail(ErrorCode::InvalidModel, "{} has shape {}, but must have {} elements", what, io.shape(index), count);
  }

  // A node in a subgraph is prepared even if its shape rule has failed; its run then reports why.
  bool fits(int64_t codes, int64_t scales, const Constant* zeros) const {
    if (layout_ != BlockLayout::Bytes) return true;
    return codes == columns_ * blocks() * (block_ * bits_ / 8) && scales == columns_ * blocks() &&
           (zeros == nullptr || zeros->size() == columns_ * (zeros->type() == UInt8 ? zero_bytes() : blocks()));
  }

  cpu::BlockWeights pack(const Compute& compute, const void* codes, ElementType type, const Tensor& scales,
                         const Tensor* zeros, std::span<const float> column_scales) const {
    const bool bytes = layout_ == BlockLayout::Bytes;
    const bool depth_first = layout_ == BlockLayout::DepthFirst;
    const Floats scale_values = to_floats(scales);
    Floats zero_values;
    if (zeros != nullptr && bytes && zeros->type() == UInt8) {
      for (int64_t i = 0; i < columns_ * blocks(); ++i) {
        const uint8_t* row = zeros->data<uint8_t>() + i / blocks() * zero_bytes();
        zero_values.push_back(static_cast<float>(cpu::read_packed(row, i % blocks(), static_cast<int>(bits_))));
      }
    } else if (zeros != nullptr) {
      zero_values = to_floats(*zeros);
    }
    const float first_zero = !zero_values.empty() ? zero_values[0] : static_cast<float>(bytes ? 1 << (bits_ - 1) : 0);
    const bool uniform =
        std::all_of(zero_values.begin(), zero_values.end(), [&](float zero) { return zero == first_zero; });
    const int64_t many = scales.size() > 1 ? 1 : 0;
    return cpu::BlockWeights({.depth = depth_,
                              .columns = columns_,
                              .bits = static_cast<int>(bits_),
                              .block = block_,
                              .codes = codes,
                              .is_signed = type == Int8 || type == Int4 || type == Int2,
                              .code_depth_stride = depth_first ? columns_ : 1,
                              .code_column_stride = depth_first ? 1
                                                    : bytes     ? blocks() * block_
                                                                : depth_,
                              .scales = scale_values.data(),
                              .zeros = uniform ? nullptr : zero_values.data(),
                              .zero = first_zero,
                              .scale_block_stride = many * (depth_first ? columns_ : 1),
                              .scale_column_stride = many * (depth_first ? 1 : blocks()),
                              .column_scales = column_scales.data()},
                             compute);
  }

  Inputs in_;
  int64_t depth_;
  int64_t columns_;
  int64_t bits_;
  int64_t block_;
  bool may_round_;
  BlockLayout layout_;
  bool has_zeros_;
  std::shared_ptr<const cpu::BlockWeights> packed_;
};

class BlockMatMul final : public Operator {
 public:
  enum Input { kCodes = 1, kScales = FusedEpilogue::kResidual + 1, kZeros, kInputs };

  explicit BlockMatMul(Attributes& attributes)
      : epilogue_(attributes),
        factor_(attributes, {kCodes, FusedEpilogue::kBias, FusedEpilogue::kScale, kScales, kZeros}, "") {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(kRows));
    io.set_shape(0, FusedEpilogue::output_shape(io, factor_.infer(io)));
  }

  void prepare(Preparation& load) override { factor_.prepare(load); }

  void run(Call& io) const override {
    const std::shared_ptr<const cpu::BlockWeights> weights = factor_.weights(io);
    epilogue_.run(io, factor_.sums_shape(io.input(kRows).shape()), [&](float* out, const cpu::Epilogue& epilogue) {
      const cpu::BlockProduct product{weights.get(), out, epilogue};
      factor_.multiply(io, {&product, 1});
    });
  }

 private:
  FusedEpilogue epilogue_;
  BlockFactor factor_;
};

class BlockMatMulGroup final : public Operator {
 public:
  explicit BlockMatMulGroup(Attributes& attributes) {
    for (int i = 0, first = 1; i < attributes.outputs(); ++i, first += kBlockMemberInputs) {
      factors_.emplace_back(attributes, BlockFactor::Inputs{first, first + 1, first + 2, first + 3, first + 4},
                            std::to_string(i));
      activations_.push_back(read_activation(attributes, std::to_string(i)));
    }
  }

  void infer(Inference& io) const override {
    for (int i = 0; i < io.outputs(); ++i) io.set_type(i, io.type(kRows));
    for (int i = 0; i < io.outputs(); ++i) io.set_shape(i, factors_[i].infer(io));
  }

  void prepare(Preparation& load) override {
    for (BlockFactor& factor : factors_) factor.prepare(load);
  }

  void run(Call& io) const override {
    std::vector<std::shared_ptr<const cpu::BlockWeights>> weights(factors_.size());
    detail::InlineVector<cpu::BlockProduct> products;
    for (int i = 0; i < io.outputs(); ++i) {
      weights[i] = factors_[i].weights(io);
      products.push_back(
          {weights[i].get(), io.output<float>(i), {.bias = factors_[i].bias(io), .activation = activations_[i]}});
    }
    factors_[0].multiply(io, {products.data(), products.size()});
  }

 private:
  std::vector<BlockFactor> factors_;
  std::vector<cpu::Activation> activations_;
};

std::vector<Edge*> matmul_nbits(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  attributes.ignore({"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"});
  attributes.expect_all_read();
  const Shape matrix{attributes.require<int64_t>("K"), attributes.require<int64_t>("N")};
  if (std::ranges::min(matrix) == 0) {
    Edge* product =
        graph.add("MatMul", {in[0], graph.add("CastLike", {graph.constant(Tensor(Float32, matrix)), in[0]})});
    return {in[5] != nullptr ? graph.add("Add", {product, in[5]}) : product};
  }
  if (in[4] != nullptr) return {ungroup_weights(attributes, in, graph)};
  return {graph.add(kBlockMatMul, {in[0], in[1], in[5], nullptr, nullptr, in[2], in[3]},
                    attributes.whole_node().attributes)};
}

}  // namespace

void add_block_matmul_ops(Registry& ops) {
  ops.add<BlockMatMul>(kBlockMatMul, since(1)).inputs(2, BlockMatMul::kInputs).in_place(FusedEpilogue::kResidual);
  ops.add<BlockMatMulGroup>(kBlockMatMulGroup, since(1)).inputs(2, kAnyNumber);
  ops.expand("com.microsoft.MatMulNBits", since(1), matmul_nbits).inputs(3, 6);
}

}  // namespace whimbrel
