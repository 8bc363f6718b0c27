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
        format_{.depth = attributes.require<int64_t>("K"),
                .columns = attributes.require<int64_t>("N" + suffix),
                .bits = attributes.get<int64_t>("bits", 4),
                .block = attributes.require<int64_t>("block_size"),
                .layout = static_cast<BlockLayout>(attributes.get<int64_t>("layout", 0))},
        may_round_(attributes.get<int64_t>("accuracy_level", 0) == 4),
        has_zeros_(attributes.has_input(in_.zeros)) {
    if (attributes.get<int64_t>("weight_prepacked", 0) != 0)
      fail(ErrorCode::UnsupportedOperator, "weights that are packed for another provider are not supported");
    if (format_.bits != 2 && format_.bits != 4 && format_.bits != 8)
      fail(ErrorCode::InvalidModel, "attribute 'bits' is {}, but must be 2, 4 or 8", format_.bits);
    if (format_.block <= 0 || format_.block % 16 != 0 || format_.block > kLargestSize)
      fail(ErrorCode::InvalidModel, "attribute 'block_size' is {}, but must be a multiple of 16", format_.block);
    if (std::min(format_.depth, format_.columns) <= 0 || std::max(format_.depth, format_.columns) > kLargestSize)
      fail(ErrorCode::InvalidModel, "K is {} and N is {}, but must be from 1 to {}", format_.depth, format_.columns,
           kLargestSize);
  }

  const BlockFormat& format() const { return format_; }

  // Checks the inputs, and gives the shape of the sums.
  Dims infer(Inference& io) const {
    expect_floats(io, kRows, "the input");
    expect_floats(io, in_.scales, "the scale");
    expect_floats(io, in_.bias, "the bias");
    expect_count(io, in_.bias, format_.columns, "the bias");
    if (format_.layout == BlockLayout::Bytes) {
      expect_type(io, in_.codes, UInt8, "the tensor of weights");
      expect_count(io, in_.codes, Dim(format_.columns) * format_.blocks() * (format_.block * format_.bits / 8),
                   "the tensor of weights");
      expect_count(io, in_.scales, format_.columns * format_.blocks(), "the scale");
      const bool packed = io.has_input(in_.zeros) && io.type(in_.zeros) == UInt8;
      if (!packed) expect_floats(io, in_.zeros, "the zero point");
      expect_count(io, in_.zeros, format_.columns * (packed ? format_.zero_bytes() : format_.blocks()),
                   "the zero point");
    }
    const Dims a = io.shape(kRows);
    if (a.empty() || differ(a.back(), format_.depth))
      fail(ErrorCode::InvalidArgument, "the input has shape {}, but its last size must be {}", a, format_.depth);
    return sums_shape(a);
  }

  void prepare(Preparation& load) {
    Constant* codes = load.constant(in_.codes);
    Constant* scales = load.constant(in_.scales);
    Constant* zeros = load.constant(in_.zeros);
    if (codes == nullptr || scales == nullptr || !format_.fits(*codes, *scales, zeros)) return;
    if (zeros == nullptr && has_zeros_) return;
    const std::span column_scales = optional_floats(load, in_.column_scales);
    const Ints identity = format_.identity(*scales, zeros);
    packed_ = codes->derived<cpu::BlockWeights>(packing_key("blocks", identity, column_scales), [&] {
      return pack(load.compute(), codes->unaligned_data(), codes->type(), scales->tensor(),
                  zeros != nullptr ? &zeros->tensor() : nullptr, column_scales);
    });
    for (const int index : {in_.codes, in_.scales}) load.release(index);
    if (zeros != nullptr) load.release(in_.zeros);
  }

  // Packs them for this run, unless they were at load.
  std::shared_ptr<const cpu::BlockWeights> weights(Call& io) const {
    io.count_flops(2 * io.input(kRows).size() * format_.columns);
    if (packed_) return packed_;
    return std::make_shared<const cpu::BlockWeights>(
        pack(io.compute(), io.input(in_.codes).raw_data(), io.input(in_.codes).type(), io.input(in_.scales),
             io.has_input(in_.zeros) ? &io.input(in_.zeros) : nullptr, optional_floats(io, in_.column_scales)));
  }

  void multiply(Call& io, std::span<const cpu::BlockProduct> products) const {
    cpu::block_gemm(io.input<float>(kRows), io.input(kRows).size() / format_.depth, products, may_round_, io.compute());
  }

  const float* bias(const Call& io) const { return optional_floats(io, in_.bias).data(); }

  template <class Sizes>
  Sizes sums_shape(Sizes a) const {
    a.back() = format_.columns;
    return a;
  }

 private:
  // Older files flatten these inputs, so only their sizes count.
  static void expect_count(const Inference& io, int index, Dim count, std::string_view what) {
    if (!io.has_input(index) || !differ(product(io.shape(index)), count)) return;
    fail(ErrorCode::InvalidModel, "{} has shape {}, but must have {} elements", what, io.shape(index), count);
  }

  cpu::BlockWeights pack(const Compute& compute, const void* codes, ElementType type, const Tensor& scales,
                         const Tensor* zeros, std::span<const float> column_scales) const {
    std::optional<cpu::BlockWeights> packed;
    format_.describe(codes, type, scales, zeros, [&](cpu::BlockSource source) {
      source.column_scales = column_scales.data();
      packed.emplace(source, compute);
    });
    return std::move(*packed);
  }

  Inputs in_;
  BlockFormat format_;
  bool may_round_;
  bool has_zeros_;
  std::shared_ptr<const cpu::BlockWeights> packed_;
};

class BlockMatMul final : public OperatorWithSpec<BlockMatMulSpec> {
  using enum BlockMatMulSpec::Input;
  static_assert(kScales == FusedEpilogue::kResidual + 1);

 public:
  explicit BlockMatMul(Attributes& attributes)
      : epilogue_(attributes),
        factor_(attributes, {kCodes, FusedEpilogue::kBias, FusedEpilogue::kScale, kScales, kZeros}, "") {
    spec_ = {factor_.format(), epilogue_.activation()};
  }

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

bool BlockFormat::fits(const Constant& codes, const Constant& scales, const Constant* zeros) const {
  if (layout != BlockLayout::Bytes) return true;
  return codes.size() == columns * blocks() * (block * bits / 8) && scales.size() == columns * blocks() &&
         (zeros == nullptr || zeros->size() == columns * (zeros->type() == UInt8 ? zero_bytes() : blocks()));
}

Ints BlockFormat::identity(const Constant& scales, const Constant* zeros) const {
  return {depth,
          columns,
          bits,
          block,
          static_cast<int64_t>(layout),
          reinterpret_cast<intptr_t>(&scales),
          reinterpret_cast<intptr_t>(zeros)};
}

void BlockFormat::describe(const void* codes, ElementType type, const Tensor& scales, const Tensor* zeros,
                           FunctionRef<void(cpu::BlockSource)> use) const {
  const bool bytes = layout == BlockLayout::Bytes;
  const bool depth_first = layout == BlockLayout::DepthFirst;
  const Floats scale_values = to_floats(scales);
  Floats zero_values;
  if (zeros != nullptr && bytes && zeros->type() == UInt8) {
    for (int64_t i = 0; i < columns * blocks(); ++i) {
      const uint8_t* row = zeros->data<uint8_t>() + i / blocks() * zero_bytes();
      zero_values.push_back(static_cast<float>(cpu::read_packed(row, i % blocks(), static_cast<int>(bits))));
    }
  } else if (zeros != nullptr) {
    zero_values = to_floats(*zeros);
  }
  const float first_zero = !zero_values.empty() ? zero_values[0] : static_cast<float>(bytes ? 1 << (bits - 1) : 0);
  const bool uniform =
      std::all_of(zero_values.begin(), zero_values.end(), [&](float zero) { return zero == first_zero; });
  const int64_t many = scales.size() > 1 ? 1 : 0;
  use({.depth = depth,
       .columns = columns,
       .bits = static_cast<int>(bits),
       .block = block,
       .codes = codes,
       .is_signed = type == Int8 || type == Int4 || type == Int2,
       .code_depth_stride = depth_first ? columns : 1,
       .code_column_stride = depth_first ? 1
                             : bytes     ? blocks() * block
                                         : depth,
       .scales = scale_values.data(),
       .zeros = uniform ? nullptr : zero_values.data(),
       .zero = first_zero,
       .scale_block_stride = many * (depth_first ? columns : 1),
       .scale_column_stride = many * (depth_first ? 1 : blocks())});
}

void add_block_matmul_ops(Registry& ops) {
  ops.add<BlockMatMul>(kBlockMatMul, since(1)).inputs(2, BlockMatMulSpec::kInputs).in_place(FusedEpilogue::kResidual);
  ops.add<BlockMatMulGroup>(kBlockMatMulGroup, since(1)).inputs(2, kAnyNumber);
  ops.expand("com.microsoft.MatMulNBits", since(1), matmul_nbits).inputs(3, 6);
}

}  // namespace whimbrel
