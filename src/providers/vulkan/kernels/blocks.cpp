// Products with narrow weights, which stay narrow on the device.
#include "base/rounding.h"
#include "cpu/convert/packed.h"
#include "ops/linear/fused_epilogue.h"
#include "ops/quant/block_matmul.h"
#include "providers/vulkan/kernels/products.h"

namespace whimbrel::vulkan {
namespace {

// As product.glsl reads them, in one tensor, with the codes made unsigned.
Tensor pack_blocks(const cpu::BlockSource& source) {
  const int64_t blocks = divide_up(source.depth, source.block);
  const int64_t words = blocks * source.block * source.bits / 32;
  const int64_t scales = source.columns * blocks;
  Tensor packed(ElementType::Int32, {source.columns * words + scales + (source.zeros != nullptr ? scales : 1)});
  auto* codes = static_cast<uint32_t*>(packed.raw_data());
  uint32_t* parameters = codes + source.columns * words;
  const uint32_t sign = source.is_signed ? 1U << (source.bits - 1) : 0;
  for (int64_t column = 0; column < source.columns; ++column) {
    for (int64_t k = 0; k < source.depth; ++k) {
      const int64_t at = column * source.code_column_stride + k * source.code_depth_stride;
      codes[column * words + k * source.bits / 32] |= (cpu::read_packed(source.codes, at, source.bits) ^ sign)
                                                      << k * source.bits % 32;
    }
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t at = column * source.scale_column_stride + block * source.scale_block_stride;
      parameters[column * blocks + block] = bits_of(source.scales[at]);
      if (source.zeros != nullptr)
        parameters[scales + column * blocks + block] = bits_of(source.zeros[at] + static_cast<float>(sign));
    }
  }
  if (source.zeros == nullptr) parameters[scales] = bits_of(source.zero + static_cast<float>(sign));
  return packed;
}

std::optional<Kernel> block_matmul(const Node& node, const Operator& op) {
  using enum BlockMatMulSpec::Input;
  const auto& spec = spec_of<BlockMatMulSpec>(op);
  const BlockFormat& format = spec.format;
  const ConstantPtr codes = node.input(kCodes)->constant;
  const ConstantPtr scales = node.input(kScales) != nullptr ? node.input(kScales)->constant : nullptr;
  const ConstantPtr zeros = node.input(kZeros) != nullptr ? node.input(kZeros)->constant : nullptr;
  if (!codes || !scales || (node.input(kZeros) != nullptr && !zeros) || !format.fits(*codes, *scales, zeros.get()))
    return std::nullopt;
  const auto pack = [format, scales, zeros](const Tensor& given) {
    Tensor packed;
    format.describe(given.raw_data(), given.type(), scales->tensor(), zeros ? &zeros->tensor() : nullptr,
                    [&](const cpu::BlockSource& source) { packed = pack_blocks(source); });
    return packed;
  };
  const auto run = [format, activation = spec.activation](const Launch& launch) {
    Factor weights{launch.input(kCodes)};
    const int64_t with_one_zero = format.columns * format.blocks() * (format.block * format.bits / 32 + 1) + 1;
    weights.blocks = {format.bits, format.block, weights.data.size() > with_one_zero};
    const auto planned = dense_product(launch.shape(0), {format.columns, format.depth}, false, true);
    launch.io.count_flops(2 * element_count(planned.second) * format.depth);
    run_with_epilogue(launch, planned.second, activation, [&](const Epilogue& epilogue) {
      return multiply(launch, planned.first, {launch.input(0)}, weights, planned.second, epilogue);
    });
  };
  const Ints identity = format.identity(*scales, zeros.get());
  return for_floats(node, {run, {kCodes, kScales, kZeros}, {kCodes}, packing_key("blocks", identity, {}), pack, true});
}

}  // namespace

void add_block_kernels(KernelTable& table) { table[kBlockMatMul] = block_matmul; }

}  // namespace whimbrel::vulkan
