// The attention operators and rotary embeddings. Lengths and positions are read, and checked, on the host.
#include "ops/transformer/angles.h"
#include "ops/transformer/fused_attention.h"
#include "ops/transformer/group_query_attention.h"
#include "providers/vulkan/kernels/formula.h"
#include "providers/vulkan/kernels/heads.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;

Tensor allocate_output(const Launch& launch, int index) {
  Tensor out = launch.stream.allocate(Float32, launch.io.output_shape(index));
  launch.set_output(out, index);
  return out;
}

// What fuse_attention makes. Its transposes become steps.
std::optional<Kernel> fused(const Node& /*node*/, const Operator& op) {
  return Kernel{[spec = spec_of<AttentionSpec>(op)](const Launch& launch) {
    const auto heads = [](const Tensor& tensor, const Ints& order) {
      const Shape steps = broadcast_strides(tensor.shape(), tensor.rank());
      DeviceHeads view{{tensor, 0, Shape(4 - tensor.rank(), 0)}, Shape(4 - tensor.rank(), 1)};
      for (int i = 0; i < tensor.rank(); ++i) {
        const int64_t axis = order.empty() ? i : order[i];
        view.sizes.push_back(tensor.shape()[axis]);
        view.steps.push_back(steps[axis]);
      }
      return view;
    };
    const auto input = [&](int index) { return heads(launch.input(index), spec.orders[index]); };
    DeviceAttention attention(input(0), input(1), input(2),
                              heads(allocate_output(launch, 0), spec.inverse_output_order), 0);
    // These keys lie along the last axis.
    std::swap(attention.k.steps[2], attention.k.steps[3]);
    cpu::Attention& problem = attention.problem;
    problem.kv_heads = problem.heads / spec.repeats;
    problem.scale = spec.settings.scale;
    problem.invert_keep = spec.settings.invert_keep;
    problem.adds_fill = spec.settings.adds_fill;
    problem.fill = spec.settings.fill;
    problem.zero_masked_rows = spec.settings.zero_masked_rows;
    problem.zero_nan_rows = spec.settings.zero_nan_rows;
    attention.mask = broadcast_over_heads(launch.input(fused_attention::kMask));
    attention.keep = broadcast_over_heads(launch.input(fused_attention::kKeep));
    attend(launch, attention);
  }};
}

// Writes `past`, if that is present, and then `fresh` to `all`.
void join(Stream& stream, const std::optional<DeviceHeads>& past, const DeviceHeads& fresh, const DeviceHeads& all) {
  if (past) copy_box(stream, past->sizes, *past, all);
  copy_box(stream, fresh.sizes, fresh, {all.tensor, all.first + (past ? past->length() : 0) * all.steps[2], all.steps});
}

// The rows to attend to, from an input and to an output of the node, either of which may be omitted.
DeviceHeads append(const Launch& launch, int past, int present, const DeviceHeads& fresh) {
  if (!launch.io.has_input(past) && !launch.io.has_output(present)) return fresh;
  const std::optional earlier =
      launch.io.has_input(past) ? std::optional(DeviceHeads::of(launch.input(past), 0)) : std::nullopt;
  Shape sizes = fresh.sizes;
  sizes[2] += earlier ? earlier->length() : 0;
  DeviceHeads all = DeviceHeads::of(launch.stream.allocate(Float32, sizes), 0);
  join(launch.stream, earlier, fresh, all);
  launch.set_output(all.tensor, present);
  return all;
}

std::optional<Kernel> standard(const Node& node, const Operator& op) {
  using Spec = StandardAttentionSpec;
  const Edge* mask = node.input(Spec::kMask);
  const bool has_plain_mask = mask == nullptr || mask->facts.type == Bool || mask->facts.type == Float32;
  if (node.output(3) != nullptr || !has_plain_mask || input_type(node, 2) != Float32) return std::nullopt;
  const auto run = [spec = spec_of<Spec>(op)](const Launch& launch) {
    const DeviceHeads q = DeviceHeads::of(launch.input(0), spec.heads);
    DeviceAttention attention(q, append(launch, Spec::kPastKey, 1, DeviceHeads::of(launch.input(1), spec.kv_heads)),
                              append(launch, Spec::kPastValue, 2, DeviceHeads::of(launch.input(2), spec.kv_heads)),
                              DeviceHeads::of(allocate_output(launch, 0), q.sizes[1]), 0);
    attention.visible = spec.configure(launch.io, attention.problem);
    const Tensor given = launch.input(Spec::kMask);
    (given.type() == Bool ? attention.keep : attention.mask) = broadcast_over_heads(given);
    attend(launch, attention);
  };
  return for_floats(node, {run, {Spec::kLengths}});
}

void attend_padded(const Launch& launch, const PaddedAttentionSpec& spec, const DeviceHeads& q, const DeviceHeads& k,
                   const DeviceHeads& v, int64_t past) {
  DeviceAttention attention(q, k, v, DeviceHeads::of(allocate_output(launch, 0), spec.heads), spec.scale);
  cpu::Attention& problem = attention.problem;
  problem.zero_masked_rows = problem.causal = spec.causal && problem.queries > 1;
  problem.causal_offset = past;
  Tensor terms = launch.input(spec.bias);
  if (launch.io.has_input(spec.mask)) {
    const Tensor padding = launch.stream.upload(spec.padding_terms(launch.io, problem.batches, problem.keys));
    Formula f(launch.stream);
    terms = is_present(terms) ? f.evaluate(f(kAdd, {f(padding), f(terms)})) : padding;
  }
  attention.mask = broadcast_over_heads(terms);
  attend(launch, attention);
}

std::optional<Kernel> packed(const Node& node, const Operator& op) {
  const auto& spec = spec_of<PaddedAttentionSpec>(op);
  const auto run = [spec](const Launch& launch) {
    const Tensor qkv = launch.input(0);
    const Shape width = to_shape(spec.widths(qkv.shape()[2]));
    const DeviceHeads q = DeviceHeads::of(qkv, spec.heads, 0, width[0]);
    std::array rest{DeviceHeads::of(qkv, spec.heads, width[0], width[1]),
                    DeviceHeads::of(qkv, spec.heads, width[0] + width[1], width[2])};
    if (const Tensor past = launch.input(spec.past); is_present(past) || launch.io.has_output(1)) {
      // One tensor holds the keys and then the values.
      const auto half_of = [](const Tensor& both, int part) {
        const Shape sizes(both.shape().begin() + 1, both.shape().end());
        return DeviceHeads{{both, part * both.size() / 2, broadcast_strides(sizes, 4)}, sizes};
      };
      const Tensor present = allocate_output(launch, 1);
      for (const int part : {0, 1}) {
        join(launch.stream, is_present(past) ? std::optional(half_of(past, part)) : std::nullopt, rest[part],
             half_of(present, part));
        rest[part] = half_of(present, part);
      }
    }
    attend_padded(launch, spec, q, rest[0], rest[1], rest[0].length() - q.length());
  };
  if (node.input(spec.past) != nullptr && node.output(1) == nullptr) return std::nullopt;
  return for_floats(node, {run, {spec.mask}});
}

std::optional<Kernel> multi_head(const Node& node, const Operator& op) {
  const auto& spec = spec_of<PaddedAttentionSpec>(op);
  const bool has_buffers = node.input(spec.past + 2) != nullptr;
  if (has_buffers || node.output(3) != nullptr) return std::nullopt;
  const auto run = [spec](const Launch& launch) {
    const auto heads = [&](int index) { return DeviceHeads::of(launch.input(index), spec.heads); };
    attend_padded(launch, spec, heads(0), append(launch, spec.past, 1, heads(1)),
                  append(launch, spec.past + 1, 2, heads(2)),
                  launch.io.has_input(spec.past) ? launch.shape(spec.past)[2] : 0);
  };
  return for_floats(node, {run, {spec.mask}});
}

// Rotation::places, from what `place` gives for each batch and token.
Tensor upload_places(const Launch& launch, const Shape& sizes,
                     FunctionRef<std::pair<int64_t, int64_t>(int64_t, int64_t)> place) {
  Tensor places = launch.io.temporary(Int32, {sizes[0], sizes[2], 2});
  auto* next = places.data<int32_t>();
  for (int64_t i = 0; i < sizes[0] * sizes[2]; ++i) {
    const auto [position, row] = place(i / sizes[2], i % sizes[2]);
    *next++ = static_cast<int32_t>(position);
    *next++ = static_cast<int32_t>(row);
  }
  return launch.stream.upload(places);
}

// Of a tensor whose first two axes broadcast to [batch, token].
int64_t index_of_token(const Shape& shape, int64_t batch, int64_t token) {
  return batch % shape[0] * shape[1] + token % shape[1];
}

int64_t position_of(const Tensor& positions, const Tensor& table, int64_t batch, int64_t token) {
  return checked_position(positions.data<int64_t>()[index_of_token(positions.shape(), batch, token)], table);
}

std::optional<Kernel> rotary(const Node& node, const Operator& op) {
  const auto& spec = spec_of<RotarySpec>(op);
  const auto run = [spec](const Launch& launch) {
    const Tensor cos = launch.input(spec.cos);
    const int64_t heads = spec.heads_of(to_dims(launch.shape(0)), cos.shape().back());
    const DeviceHeads in = DeviceHeads::of(launch.input(0), heads);
    const Tensor positions = launch.io.has_input(spec.positions) ? spec.positions_of(launch.io, in.length()) : Tensor();
    const Tensor places = upload_places(launch, in.sizes, [&](int64_t batch, int64_t token) {
      return std::pair(
          is_present(positions) ? position_of(positions, cos, batch, token) : index_of_token(cos.shape(), batch, token),
          token);
    });
    rotate(
        launch.stream, in, DeviceHeads::of(allocate_output(launch, 0), heads),
        {places, cos, launch.input(spec.cos + 1), (spec.turned > 0 ? spec.turned : in.sizes[3]) / 2, spec.interleaved},
        false);
  };
  return for_floats(node, {run, {spec.positions}});
}

class GroupQuery {
  using enum GroupQuerySpec::Input;

 public:
  explicit GroupQuery(const GroupQuerySpec& spec) : spec_(spec) {}

  void operator()(const Launch& launch) const {
    auto [q, k, v] = split(launch);
    const GroupQuerySpec::Step step = spec_.plan(launch.io, q.length(), k.length());
    Rotation rotation = rotation_of(launch, step, q.sizes);
    if (spec_.rotary) {
      DeviceHeads turned = DeviceHeads::of(launch.stream.allocate(Float32, q.sizes), 0);
      rotate(launch.stream, q, turned, rotation, false);
      q = std::move(turned);
    }
    const DeviceHeads keys = cache(launch, 0, step.cache, k.sizes);
    rotate(launch.stream, k, keys, rotation, true);
    const DeviceHeads values = cache(launch, 1, step.cache, v.sizes);
    rotate(launch.stream, v, values, {rotation.places}, true);

    DeviceAttention attention(q, keys, values, DeviceHeads::of(allocate_output(launch, 0), spec_.heads), spec_.scale);
    attention.visible = {step.starts, step.lengths};
    cpu::Attention& problem = attention.problem;
    problem.causal = spec_.causal;
    problem.window = std::max<int64_t>(spec_.window, 0);
    problem.softcap = spec_.softcap;
    problem.zero_masked_rows = true;
    attention.mask = broadcast_over_heads(launch.input(kBias));
    attention.sinks = spec_.smooth && !launch.io.has_input(kSinks) ? launch.stream.zeros(Float32, {spec_.heads})
                                                                   : launch.input(kSinks);
    attend(launch, attention);
  }

 private:
  std::array<DeviceHeads, 3> split(const Launch& launch) const {
    const Tensor x = launch.input(0);
    if (launch.io.has_input(1)) {
      return {DeviceHeads::of(x, spec_.heads), DeviceHeads::of(launch.input(1), spec_.kv_heads),
              DeviceHeads::of(launch.input(2), spec_.kv_heads)};
    }
    const int64_t depth = x.shape()[2] / (spec_.heads + 2 * spec_.kv_heads);
    return {DeviceHeads::of(x, spec_.heads, 0, spec_.heads * depth),
            DeviceHeads::of(x, spec_.kv_heads, spec_.heads * depth, spec_.kv_heads * depth),
            DeviceHeads::of(x, spec_.kv_heads, (spec_.heads + spec_.kv_heads) * depth, spec_.kv_heads * depth)};
  }

  Rotation rotation_of(const Launch& launch, const GroupQuerySpec::Step& step, const Shape& sizes) const {
    const Tensor cos = spec_.rotary ? launch.input(kCos) : Tensor();
    const Tensor positions = spec_.rotary ? GroupQuerySpec::positions(launch.io, step, sizes[2]) : Tensor();
    const Tensor places = upload_places(launch, sizes, [&](int64_t batch, int64_t token) {
      return std::pair(spec_.rotary ? position_of(positions, cos, batch, token) : 0,
                       token < step.cache.added[batch] ? step.cache.kept[batch] + token : -1);
    });
    if (!spec_.rotary) return {places};
    return {places, cos, launch.input(kCos + 1), cos.shape()[1], spec_.interleaved};
  }

  // The present keys or values, with all but the new rows in them. A cache that is bound in place is not copied.
  static DeviceHeads cache(const Launch& launch, int part, const CacheUpdate& how, Shape sizes) {
    sizes[2] = how.room;
    const Tensor past = launch.input(kPast + part);
    const Tensor* bound = launch.io.output_port(1 + part).buffer;
    const bool is_in_place =
        bound != nullptr && is_present(past) && bound->owner() == past.owner() && past.shape() == sizes;
    DeviceHeads all = DeviceHeads::of(is_in_place ? past : launch.stream.zeros(Float32, sizes), 0);
    launch.set_output(all.tensor, 1 + part);
    if (is_in_place || !is_present(past)) return all;
    const DeviceHeads earlier = DeviceHeads::of(past, 0);
    for (int64_t batch = 0; batch < sizes[0]; ++batch) {
      copy_box(launch.stream, {1, sizes[1], how.kept[batch], sizes[3]}, {past, batch * earlier.steps[0], earlier.steps},
               {all.tensor, batch * all.steps[0], all.steps});
    }
    return all;
  }

  GroupQuerySpec spec_;
};

std::optional<Kernel> group_query(const Node& node, const Operator& op) {
  using enum GroupQuerySpec::Input;
  const auto& spec = spec_of<GroupQuerySpec>(op);
  if (spec.windowed || !spec.codings[0].is_plain() || !spec.codings[1].is_plain() || node.output(3) != nullptr)
    return std::nullopt;
  return for_floats(node, {GroupQuery(spec), {kLastKeys, kTotal, kPositions, kQueryCounts}});
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table["whimbrel.Attention"] = fused;
  table["Attention"] = standard;
  table["whimbrel.PackedAttention"] = packed;
  table["whimbrel.MultiHeadAttention"] = multi_head;
  table["com.microsoft.GroupQueryAttention"] = group_query;
  table["RotaryEmbedding"] = table["com.microsoft.RotaryEmbedding"] = rotary;
}

}  // namespace whimbrel::vulkan
