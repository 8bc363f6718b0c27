#include "ops/quant/grouped_weights.h"

#include <algorithm>

#include "cpu/convert/packed.h"
#include "cpu/gemm/block.h"
#include "ops/operator.h"

namespace whimbrel {
namespace {

enum Input { kA, kCodes, kScales, kZeros, kGroups, kBias };

struct Order {
  // For each new step, the old one. A block that is not full is filled up with the old depth, where a zero is appended.
  Ints steps;
  // For each new block, the old one.
  Ints blocks;
};

Order sort_by_block(std::span<const int32_t> groups, int64_t depth, int64_t block) {
  std::vector<Ints> members(divide_up(depth, block));
  for (int64_t step = 0; step < depth; ++step) {
    if (groups[step] < 0 || groups[step] >= std::ssize(members))
      fail(ErrorCode::InvalidModel, "g_idx holds {}, but there are {} blocks", groups[step], members.size());
    members[groups[step]].push_back(step);
  }
  Order order;
  for (int64_t group = 0; group < std::ssize(members); ++group) {
    order.steps.insert(order.steps.end(), members[group].begin(), members[group].end());
    order.steps.resize(round_up(std::ssize(order.steps), block), depth);
    order.blocks.resize(order.steps.size() / block, group);
  }
  return order;
}

// Of packed rows, the codes at these places. One at `limit` or beyond is 0.
Tensor gather_codes(const Tensor& rows, int64_t count, const Ints& places, int64_t limit, int bits) {
  const int64_t from_bytes = rows.size() / count;
  const int64_t to_bytes = divide_up(std::ssize(places) * bits, 8);
  if (from_bytes * 8 < limit * bits)
    fail(ErrorCode::InvalidModel, "a tensor of shape {} has too few codes", rows.shape());
  Tensor result(ElementType::UInt8, {count, to_bytes});
  for (int64_t row = 0; row < count; ++row) {
    const uint8_t* from = rows.data<uint8_t>() + row * from_bytes;
    uint8_t* to = result.data<uint8_t>() + row * to_bytes;
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      if (places[i] < limit) to[i * bits / 8] |= cpu::read_packed(from, places[i], bits) << (i * bits % 8);
    }
  }
  return result;
}

}  // namespace

Edge* ungroup_weights(Attributes& attributes, const std::vector<Edge*>& in, Builder& graph) {
  const auto depth = attributes.require<int64_t>("K");
  const auto columns = attributes.require<int64_t>("N");
  const auto block = attributes.require<int64_t>("block_size");
  const auto bits = attributes.get<int64_t>("bits", 4);
  const bool packs_zeros = in[kZeros] != nullptr && in[kZeros]->facts.type == ElementType::UInt8;
  if (!in[kCodes]->constant || !in[kGroups]->constant || (packs_zeros && !in[kZeros]->constant))
    fail(ErrorCode::UnsupportedOperator, "with g_idx, the weights must be constants");
  if (depth < 1 || columns < 1 || block < 1 || block > in[kCodes]->constant->size() * 8 ||
      (bits != 2 && bits != 4 && bits != 8) || in[kGroups]->constant->size() < depth)
    fail(ErrorCode::InvalidModel, "K, N, block_size and bits do not fit the weights and g_idx");
  const Order order = sort_by_block(in[kGroups]->constant->tensor().values<int32_t>(), depth, block);

  const auto codes = [&](int input, const Ints& places, int64_t limit) {
    return graph.constant(gather_codes(in[input]->constant->tensor(), columns, places, limit, static_cast<int>(bits)));
  };
  const auto numbers = [&](Edge* of_blocks) {
    return graph.add("Gather", {graph.add("Reshape", {of_blocks, graph.ints({columns, -1})}), graph.ints(order.blocks)},
                     {{"axis", 1}});
  };
  Edge* zeros = packs_zeros             ? codes(kZeros, order.blocks, divide_up(depth, block))
                : in[kZeros] != nullptr ? numbers(in[kZeros])
                                        : nullptr;
  Edge* a = std::ssize(order.steps) > depth ? graph.add("Pad", {in[kA], graph.ints({0, 1}), nullptr, graph.ints({-1})})
                                            : in[kA];
  Edge* sorted = graph.add("Gather", {a, graph.ints(order.steps)}, {{"axis", -1}});
  Edge* result = graph.add("com.microsoft.MatMulNBits",
                           {sorted, codes(kCodes, order.steps, depth), numbers(in[kScales]), zeros, nullptr, in[kBias]},
                           attributes.whole_node().attributes);
  result->producer->set("K", std::ssize(order.steps));
  return result;
}

}  // namespace whimbrel
