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

class BlockMatMul final : public Operator {
 public:
  enum Input { kA, kCodes, kScales = FusedEpilogue::kResidual + 1, kZeros, kInputs };

  explicit BlockMatMul(Attributes& attributes)
      : epilogue_(attributes),
        depth_(attributes.require<int64_t>("K")),
        columns_(attributes.require<int64_t>("N")),
        bits_(attributes.get<int64_t>("bits", 4)),
        block_(attributes.require<int64_t>("block_size")),
        may_round_(attributes.get<int64_t>("accuracy_level", 0) == 4),
        layout_(static_cast<BlockLayout>(attributes.get<int64_t>("layout", 0))),
        has_zeros_(attributes.has_input(kZeros)) {
    if (attributes.get<int64_t>("weight_prepacked", 0) != 0)
      fail(ErrorCode::UnsupportedOperator, "weights that are packed for another provider are not supported");
    if (bits_ != 2 && bits_ != 4 && bits_ != 8)
      fail(ErrorCode::InvalidModel, "attribute 'bits' is {}, but must be 2, 4 or 8", bits_);
    if (block_ <= 0 || block_ % 16 != 0 || block_ > kLargestSize)
      fail(ErrorCode::InvalidModel, "attribute 'block_size' is {}, but must be a multiple of 16", block_);
    if (std::min(depth_, columns_) <= 0 || std::max(depth_, columns_) > kLargestSize)
      fail(ErrorCode::InvalidModel, "K is {} and N is {}, but must be from 1 to {}", depth_, columns_, kLargestSize);
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(kA));
    expect_floats(io, kA, "the input");
    expect_floats(io, kScales, "the scale");
    expect_floats(io, FusedEpilogue::kBias, "the bias");
    expect_count(io, FusedEpilogue::kBias, columns_, "the bias");
    if (layout_ == BlockLayout::Bytes) {
      expect_type(io, kCodes, UInt8, "the tensor of weights");
      expect_count(io, kCodes, Dim(columns_) * blocks() * (block_ * bits_ / 8), "the tensor of weights");
      expect_count(io, kScales, columns_ * blocks(), "the scale");
      const bool packed = io.has_input(kZeros) && io.type(kZeros) == UInt8;
      if (!packed) expect_floats(io, kZeros, "the zero point");
      expect_count(io, kZeros, columns_ * (packed ? zero_bytes() : blocks()), "the zero point");
    }
    const Dims a = io.shape(kA);
    if (a.empty() || differ(a.back(), depth_))
      fail(ErrorCode::InvalidArgument, "the input has shape {}, but its last size must be {}", a, depth_);
    io.set_shape(0, FusedEpilogue::output_shape(io, sums_shape(a)));
  }

  void prepare(Preparation& load) override {
    Constant* codes = load.constant(kCodes);
    Constant* scales = load.constant(kScales);
    Constant* zeros = load.constant(kZeros);
    if (codes == nullptr || scales == nullptr || !fits(codes->size(), scales->size(), zeros)) return;
    if (zeros == nullptr && has_zeros_) return;
    const std::span column_scales = optional_floats(load, FusedEpilogue::kScale);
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
    for (const int index : {kCodes, kScales}) load.release(index);
    if (zeros != nullptr) load.release(kZeros);
  }

  void run(Call& io) const override {
    const Tensor& a = io.input(kA);
    std::optional<cpu::BlockWeights> unshared;
    if (!packed_) {
      unshared.emplace(pack(io.compute(), io.input(kCodes).raw_data(), io.input(kCodes).type(), io.input(kScales),
                            io.has_input(kZeros) ? &io.input(kZeros) : nullptr,
                            optional_floats(io, FusedEpilogue::kScale)));
    }
    io.count_flops(2 * a.size() * columns_);
    epilogue_.run(io, sums_shape(a.shape()), [&](float* out, const cpu::Epilogue& epilogue) {
      cpu::block_gemm(a.data<float>(), a.size() / depth_, packed_ ? *packed_ : *unshared, may_round_, out, epilogue,
                      io.compute());
    });
  }

 private:
  int64_t blocks() const { return divide_up(depth_, block_); }
  int64_t zero_bytes() const { return divide_up(blocks() * bits_, 8); }

  template <class Sizes>
  Sizes sums_shape(Sizes a) const {
    a.back() = columns_;
    return a;
  }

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

  FusedEpilogue epilogue_;
  int64_t depth_;
  int64_t columns_;
  int64_t bits_;
  int64_t block_;
  bool may_round_;
  BlockLayout layout_;
  bool has_zeros_;
  std::shared_ptr<const cpu::BlockWeights> packed_;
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
  ops.expand("com.microsoft.MatMulNBits", since(1), matmul_nbits).inputs(3, 6);
}

}  // namespace whimbrel
