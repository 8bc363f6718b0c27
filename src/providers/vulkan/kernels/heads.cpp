#include "providers/vulkan/kernels/heads.h"

#include <cmath>

#include "base/rounding.h"
#include "cpu/move/walk.h"

namespace whimbrel::vulkan {
namespace {

// Where attention.glsl finds the tensors and each batch's keys.
Tensor attention_table(const Call& io, const DeviceAttention& attention) {
  const cpu::Attention& problem = attention.problem;
  Shape numbers;
  for (const Place* place : std::initializer_list<const Place*>{&attention.q, &attention.k, &attention.v,
                                                                &attention.out, &attention.mask, &attention.keep}) {
    numbers.push_back(place->first);
    numbers.append(place->steps.begin(), place->steps.end());
  }
  const auto& [offsets, lengths] = attention.visible;
  for (int64_t batch = 0; batch < problem.batches; ++batch) {
    numbers.push_back(lengths.empty() ? problem.keys : std::clamp<int64_t>(lengths[batch], 0, problem.keys));
    numbers.push_back(problem.causal_offset + (offsets.empty() ? 0 : offsets[batch]));
  }
  Tensor table = io.temporary(ElementType::Int32, {std::ssize(numbers)});
  std::ranges::copy(numbers, table.data<int32_t>());
  return table;
}

// The keys for one group. Few queries, as in decoding, fill the device only if their keys are shared out.
int64_t span_of(const Features& device, const cpu::Attention& problem, int64_t groups) {
  // Mesa's software device ends an invocation's loops after 65,535 rounds in all.
  const int64_t most_tiles = std::max<int64_t>(32768 / (problem.key_depth + 256), 1);
  const int64_t wanted = device.kind == DeviceKind::Software ? 1 : divide_up(128, std::max<int64_t>(groups, 1));
  return kKeyTile * std::min(std::max<int64_t>(divide_up(divide_up(problem.keys, kKeyTile), wanted), 2), most_tiles);
}

}  // namespace

DeviceHeads DeviceHeads::of(const Tensor& tensor, int64_t heads) {
  if (tensor.rank() == 4) return {{tensor, 0, cpu::dense_strides(tensor.shape())}, tensor.shape()};
  return of(tensor, heads, 0, tensor.shape()[2]);
}

DeviceHeads DeviceHeads::of(const Tensor& tensor, int64_t heads, int64_t first, int64_t width) {
  const Shape& shape = tensor.shape();
  return {{tensor, first, {shape[1] * shape[2], width / heads, shape[2], 1}},
          {shape[0], heads, shape[1], width / heads}};
}

Place broadcast_over_heads(const Tensor& mask) {
  return is_present(mask) ? Place{mask, 0, broadcast_strides(mask.shape(), 4)} : Place();
}

DeviceAttention::DeviceAttention(DeviceHeads queries, DeviceHeads keys, DeviceHeads values, DeviceHeads attended,
                                 float scale)
    : q(std::move(queries)),
      k(std::move(keys)),
      v(std::move(values)),
      out(std::move(attended)),
      problem{.batches = out.sizes[0],
              .heads = out.sizes[1],
              .kv_heads = k.sizes[1],
              .queries = out.length(),
              .keys = v.length(),
              .key_depth = q.sizes[3],
              .value_depth = out.sizes[3],
              .scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(std::max<int64_t>(q.sizes[3], 1)))} {}

void attend(const Launch& launch, const DeviceAttention& attention) {
  Stream& stream = launch.stream;
  const cpu::Attention& problem = attention.problem;
  if (attention.out.tensor.size() == 0) return;
  launch.io.count_flops(2 * problem.batches * problem.heads * problem.queries * problem.keys *
                        (problem.key_depth + problem.value_depth));
  const int64_t repeats = problem.heads / problem.kv_heads;
  const int64_t planes = problem.batches * problem.kv_heads;
  const int64_t rows = problem.queries * repeats;
  const int64_t value_tiles = problem.value_depth > kValueTile ? 2 : 1;
  const int64_t groups =
      planes * divide_up(rows, kQueryTile) * divide_up(problem.value_depth, value_tiles * kValueTile);
  const int64_t span = span_of(stream.features(), problem, groups);
  const int64_t spans = std::max<int64_t>(divide_up(problem.keys, span), 1);
  const int flags = is_present(attention.mask.tensor) * kHasMask | is_present(attention.keep.tensor) * kHasKeep |
                    problem.invert_keep * kInvertsKeep | problem.adds_fill * kAddsFill | problem.causal * kCausal |
                    is_present(attention.sinks) * kHasSinks | problem.zero_masked_rows * kZeroesMaskedRows |
                    problem.zero_nan_rows * kZeroesNanRows;
  const int64_t farthest = problem.keys + problem.queries;
  Push push{planes,
            problem.kv_heads,
            repeats,
            rows,
            problem.key_depth,
            problem.value_depth,
            spans,
            span,
            flags,
            std::min(problem.lookahead, farthest),
            std::min(problem.window, farthest)};
  push.add_bits(bits_of(problem.scale)).add_bits(bits_of(problem.softcap)).add_bits(bits_of(problem.fill));

  const Tensor table = stream.upload(attention_table(launch.io, attention));
  const Tensor written = spans == 1
                             ? attention.out.tensor
                             : stream.allocate(ElementType::Float32, {planes, rows, spans, problem.value_depth + 2});
  const std::array buffers{written,
                           table,
                           attention.sinks,
                           attention.q.tensor,
                           attention.k.tensor,
                           attention.v.tensor,
                           attention.mask.tensor,
                           attention.keep.tensor};
  stream.dispatch({"attention", {static_cast<uint32_t>(value_tiles)}}, buffers, push, groups * spans,
                  (std::min(span, problem.keys) + 1) * 2 * kQueryTile * (problem.key_depth + value_tiles * kValueTile));
  if (spans == 1 && launch.traits.has_fixed_sizes) return;
  stream.dispatch_each({"join_spans"}, {attention.out.tensor, table, attention.sinks, written}, push,
                       spans > 1 ? planes * rows * problem.value_depth : 0, 16 * spans);
}

void rotate(Stream& stream, const DeviceHeads& from, const DeviceHeads& to, const Rotation& how, bool moves) {
  const int64_t count = element_count(from.sizes);
  Push push{count,
            from.sizes[1],
            from.sizes[2],
            from.sizes[3],
            how.pairs,
            how.interleaved,
            how.pairs > 0 ? how.cos.shape().back() : 0,
            moves};
  for (const DeviceHeads* side : {&from, &to})
    push.add({side->first, side->steps[0], side->steps[1], side->steps[2]}, 4);
  stream.dispatch_each({"rotate"}, {to.tensor, from.tensor, how.places, how.cos, how.sin}, push, count, 32);
}

}  // namespace whimbrel::vulkan
