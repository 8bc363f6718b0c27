#include "cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/threads/denormals.h"
#include "cpu/attention/decoding.h"
#include "cpu/attention/scores.h"
#include "cpu/convert/convert.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/gemm/pairs.h"

namespace whimbrel::cpu {
namespace {

// A block's scores stay in L2. Longer rows take several steps of a running softmax.
constexpr int64_t kBlockRows = 48;
constexpr int64_t kKeysPerStep = 512;
constexpr int64_t kLineFloats = 16;

// One thread's memory.
struct alignas(kAlignment) Workspace {
  // The packed keys and values of the head `packed_head`: the thread's own copy, or the one that all threads share.
  float* keys;
  float* values;
  float* queries;
  float* scores;
  float* mask_row;
  float* weighted;
  // For bfloat16: the rounded queries or weights, and the product's scratch.
  float* left_pairs;
  float* pair_scratch;
  int64_t packed_head;
  bool measured;
  float key_magnitude;  // Once measured; not finite if any key or value is not.
};

class AttentionRun {
 public:
  AttentionRun(const Attention& problem, float* weights)
      : p_(problem),
        weights_(weights),
        step_keys_(weights != nullptr ? p_.keys : kKeysPerStep),
        kernels_(score_kernels()),
        rounds_(p_.allow_bfloat16 && p_.key_depth % 2 == 0 && weights == nullptr),
        block_rows_(std::min(p_.queries, round_up(divide_up(p_.queries, divide_up(p_.queries, kBlockRows)),
                                                  rounds_ ? bfloat16_product_kernel().tile.rows : float_tile().rows))),
        blocks_(divide_up(p_.queries, block_rows_)),
        query_stride_(round_up(p_.key_depth, vector_lanes())),
        value_stride_(round_up(p_.value_depth, vector_lanes())),
        // The extra line keeps the rows out of each other's cache sets.
        score_stride_(round_up(std::min(p_.keys, step_keys_), 4 * kLineFloats) + kLineFloats) {}

  void run(Compute& compute) const {
    // With many heads for each thread, a thread packs a head when it comes to it, and uses it while it is in cache.
    // With few, several threads work on each, so all heads are packed once beforehand.
    const bool shares_packing = compute.threads() > 1 && p_.batches * p_.kv_heads < 2 * compute.threads();
    const Scratch<float> shared = shares_packing ? pack_all_heads(compute) : Scratch<float>();
    const int64_t sizes[] = {!shares_packing ? packed_key_floats() : 0,
                             !shares_packing ? packed_value_floats() : 0,
                             block_rows_ * query_stride_,
                             block_rows_ * score_stride_,
                             p_.keys + kLineFloats,
                             block_rows_ * value_stride_,
                             rounds_ ? block_rows_ * most_pairs() : 0,
                             rounds_ ? pair_scratch_bytes(block_rows_, most_pairs()) / 4 : 0};
    int64_t floats = 0;
    for (const int64_t size : sizes) floats += round_up(size, kLineFloats);
    const auto memory = compute.scratch<float>(floats * compute.threads());
    const auto workspaces = compute.scratch<Workspace>(compute.threads());
    float* next = memory.data();
    const auto take = [&](int part) { return std::exchange(next, next + round_up(sizes[part], kLineFloats)); };
    for (Workspace& workspace : workspaces.span()) {
      workspace = {take(0), take(1), take(2), take(3), take(4), take(5), take(6), take(7), -1, false, 0};
    }

    const Scratch<KeyRange> kept = find_kept_keys(compute);
    compute.parallel_ranges(p_.batches * p_.heads * blocks_, grain(p_.keys),
                            [&](int64_t begin, int64_t end, int worker) {
                              const FlushDenormals flush;
                              for (int64_t task = begin; task < end; ++task)
                                run_block(task, kept.data(), shared.data(), workspaces[worker]);
                            });
  }

 private:
  // For bfloat16, a head's packed keys and values are each followed by their pairs.
  int64_t key_floats() const { return round_up(packed_floats(p_.key_depth, p_.keys), 2 * kLineFloats); }
  int64_t value_floats() const { return round_up(round_up(p_.keys, 2) * value_stride_, 2 * kLineFloats); }
  int64_t packed_key_floats() const { return key_floats() + (rounds_ ? key_floats() / 2 : 0); }
  int64_t packed_value_floats() const { return value_floats() + (rounds_ ? value_floats() / 2 : 0); }
  int64_t most_pairs() const { return std::max(query_stride_, score_stride_) / 2; }

  // The tasks of so many keys that are worth a thread.
  int64_t grain(int64_t keys) const {
    return divide_up(kLeastTaskWork,
                     std::max(block_rows_, float_tile().rows) * (keys + 16) * (p_.key_depth + p_.value_depth + 16));
  }

  // A long mask that all heads share is searched once, not once a head. Null for any other.
  Scratch<KeyRange> find_kept_keys(Compute& compute) const {
    const HeadView<const uint8_t>& keep = p_.keep;
    if (p_.keys <= kKeysPerStep || p_.mask.data != nullptr || keep.data == nullptr) return {};
    if (keep.head_stride != 0 || keep.row_stride == 0 || keep.column_stride != 1) return {};
    auto kept = compute.scratch<KeyRange>(p_.batches * p_.queries);
    compute.parallel_ranges(p_.batches * p_.queries, kBlockRows, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row)
        kept[row] = kernels_.kept_keys(p_, row / p_.queries, 0, row % p_.queries);
    });
    return kept;
  }

  // Fills in `visible`, and copies the scaled queries to the workspace.
  QueryBlock begin_block(int64_t batch, int64_t head, int64_t first_query, KeyRange* visible,
                         const Workspace& workspace) const {
    const int64_t rows = std::min(block_rows_, p_.queries - first_query);
    for (int64_t row = 0; row < rows; ++row) visible[row] = p_.visible_keys(batch, first_query + row);
    if (query_stride_ != p_.key_depth) std::fill_n(workspace.queries, rows * query_stride_, 0.0F);
    copy_scaled({p_.q.at(batch, head, first_query), p_.q.row_stride, p_.q.column_stride}, rows, p_.key_depth, p_.scale,
                workspace.queries, query_stride_);
    return {&p_, batch, head, first_query, rows, visible, nullptr};
  }

  // Adds those keys to the running softmax, whose values are the workspace's `weighted`.
  void attend_to(const QueryBlock& block, KeyRange keys, RunningSoftmax& running, const Workspace& workspace) const {
    for (int64_t key = keys.begin; key < keys.end; key += step_keys_) {
      const KeyRange step{key, std::min(key + step_keys_, keys.end)};
      multiply_keys(block, step, workspace);
      kernels_.weigh(block, step, workspace.scores, score_stride_, running);
      multiply_values(block, step, running.started, workspace);
      running.started = true;
    }
  }

  void run_block(int64_t task, const KeyRange* kept, float* shared_packing, Workspace& workspace) const {
    KeyRange visible[kBlockRows];
    const int64_t first_query = task % blocks_ * block_rows_;
    QueryBlock block =
        begin_block(task / blocks_ / p_.heads, task / blocks_ % p_.heads, first_query, visible, workspace);
    if (kept != nullptr) block.kept = kept + block.batch * p_.queries + first_query;
    KeyRange keys{visible[0].begin, visible[block.rows - 1].end};
    use_head(block, shared_packing, workspace);
    if (weights_ == nullptr && masks_may_trim(block)) keys = trim_keys(block, keys, workspace);
    keys.begin -= keys.begin % panel_width();

    float largest[kBlockRows];
    float sums[kBlockRows] = {};
    RunningSoftmax running{largest, sums, workspace.weighted, value_stride_, false};
    attend_to(block, keys, running, workspace);
    kernels_.write_rows(block, running);
    for (int64_t row = 0; row < block.rows && weights_ != nullptr; ++row) {
      copy_scaled({workspace.scores + row * score_stride_}, 1, p_.keys, 1 / sums[row],
                  weights_ + (task / blocks_ * p_.queries + first_query + row) * p_.keys, 0);
    }
  }

  // Packs those keys of a head, and their values. The range starts at a whole panel.
  void pack_keys(int64_t batch, int64_t kv_head, KeyRange keys, float* packed_keys, float* packed_values) const {
    pack_panels({.source = {p_.k.at(batch, kv_head, keys.begin), p_.k.column_stride, p_.k.row_stride},
                 .depth = p_.key_depth,
                 .columns = keys.end - keys.begin,
                 .panels = packed_keys + keys.begin * p_.key_depth,
                 .panel_depth = p_.key_depth});
    pack_panels({.source = {p_.v.at(batch, kv_head, keys.begin), p_.v.row_stride, p_.v.column_stride},
                 .depth = keys.end - keys.begin,
                 .columns = p_.value_depth,
                 .panels = packed_values,
                 .panel_depth = p_.key_length(batch),
                 .first_row = keys.begin});
    if (!rounds_) return;
    round_panels_to_pairs(packed_keys + keys.begin * p_.key_depth, p_.key_depth, keys.end - keys.begin,
                          packed_keys + key_floats() + keys.begin * p_.key_depth / 2);
    const int64_t length = p_.key_length(batch);
    for (int64_t column = 0; column < value_stride_; column += panel_width()) {
      const int64_t width = std::min(panel_width(), value_stride_ - column);
      round_rows_to_pairs(packed_values + column * length + keys.begin * width, keys.end - keys.begin, width,
                          packed_values + value_floats() + column * divide_up(length, 2) + keys.begin / 2 * width);
    }
  }

  // Takes a product of floats whose first row is even, and whose panels are `pairs` once rounded.
  void multiply(Block product, const float* pairs, const Workspace& workspace) const {
    if (!rounds_) return multiply_block(product);
    const int64_t depth = product.a.depth;
    const int64_t stride = divide_up(depth, 2);
    for (int64_t row = 0; row < product.rows && depth > 0; ++row) {
      workspace.left_pairs[(row + 1) * stride - 1] = 0;
      convert_serially(product.a.data + row * product.a.stride, ElementType::Float32,
                       workspace.left_pairs + row * stride, ElementType::BFloat16, depth);
    }
    product.a = {.data = workspace.left_pairs, .stride = stride, .depth = stride};
    product.panels = pairs;
    product.panel_depth = divide_up(product.panel_depth, 2);
    product.first_row /= 2;
    product.scratch = workspace.pair_scratch;
    multiply_pair_block(product);
  }

  // For each batch and head in turn: its keys, and then its values.
  Scratch<float> pack_all_heads(Compute& compute) const {
    constexpr int64_t kPieceKeys = 128;
    constexpr int64_t kLeastTaskFloats = 8192;
    const int64_t head_floats = packed_key_floats() + packed_value_floats();
    const int64_t pieces = divide_up(p_.keys, kPieceKeys);
    const int64_t piece_floats = std::min(p_.keys, kPieceKeys) * (p_.key_depth + p_.value_depth);
    auto packed = compute.scratch<float>(p_.batches * p_.kv_heads * head_floats);
    const auto pack = [&](int64_t task, int64_t end, int /*worker*/) {
      const FlushDenormals flush;
      for (; task < end; ++task) {
        const int64_t head = task / pieces;
        const int64_t first = task % pieces * kPieceKeys;
        const KeyRange keys{first, std::min(first + kPieceKeys, p_.key_length(head / p_.kv_heads))};
        float* own = &packed[head * head_floats];
        if (keys.begin < keys.end)
          pack_keys(head / p_.kv_heads, head % p_.kv_heads, keys, own, own + packed_key_floats());
      }
    };
    compute.parallel_ranges(p_.batches * p_.kv_heads * pieces, kLeastTaskFloats / (piece_floats + 1) + 1, pack);
    return packed;
  }

  // Points the workspace at the block's packed keys and values, and packs them unless they are shared.
  void use_head(const QueryBlock& block, float* shared_packing, Workspace& workspace) const {
    const int64_t head = block.batch * p_.kv_heads + p_.kv_head(block.head);
    if (std::exchange(workspace.packed_head, head) == head) return;
    workspace.measured = false;
    if (shared_packing == nullptr) {
      return pack_keys(block.batch, p_.kv_head(block.head), {0, p_.key_length(block.batch)}, workspace.keys,
                       workspace.values);
    }
    workspace.keys = shared_packing + head * (packed_key_floats() + packed_value_floats());
    workspace.values = workspace.keys + packed_key_floats();
  }

  // A cheap test of two corners of the mask. If neither is masked, as with unpadded input, the full search is skipped.
  bool masks_may_trim(const QueryBlock& block) const {
    if (p_.mask.data == nullptr && p_.keep.data == nullptr) return false;
    const auto is_masked = [&](int64_t row, int64_t key) {
      const int64_t query = block.first_query + row;
      float bias =
          p_.mask.data != nullptr ? p_.mask.at(block.batch, block.head, query)[key * p_.mask.column_stride] : 0;
      if (p_.keep.data != nullptr &&
          (p_.keep.at(block.batch, block.head, query)[key * p_.keep.column_stride] != 0) == p_.invert_keep) {
        bias += p_.fill;
      }
      return bias < -128;
    };
    const KeyRange first = block.visible[0];
    const KeyRange last = block.visible[block.rows - 1];
    return (first.begin < first.end && is_masked(0, first.begin)) ||
           (last.begin < last.end && is_masked(block.rows - 1, last.end - 1));
  }

  // Drops leading and trailing keys whose weight is exactly zero in every row. A NaN or an infinity anywhere would show
  // in the result even at weight zero, so then nothing is dropped.
  KeyRange trim_keys(const QueryBlock& block, KeyRange keys, Workspace& workspace) const {
    if (!std::exchange(workspace.measured, true)) {
      const int64_t length = p_.key_length(block.batch);
      workspace.key_magnitude = kernels_.largest_magnitude(workspace.keys, packed_floats(p_.key_depth, length)) +
                                0 * kernels_.largest_magnitude(workspace.values, length * value_stride_);
    }
    const float bound = kernels_.largest_magnitude(workspace.queries, block.rows * query_stride_) *
                        workspace.key_magnitude * static_cast<float>(p_.key_depth);
    if (!(bound < 1e30F)) return keys;

    const bool rows_alike =
        (p_.mask.data == nullptr || p_.mask.row_stride == 0) && (p_.keep.data == nullptr || p_.keep.row_stride == 0);
    KeyRange kept{keys.end, keys.begin};
    for (int64_t row = 0; row < block.rows && kept != keys; ++row) {
      if (row > 0 && rows_alike && block.visible[row] == block.visible[row - 1]) continue;
      const KeyRange nonzero = kernels_.keys_with_weight(block, row, bound, workspace.mask_row);
      if (nonzero.begin < nonzero.end) kept = {std::min(kept.begin, nonzero.begin), std::max(kept.end, nonzero.end)};
    }
    return kept;
  }

  void multiply_keys(const QueryBlock& block, KeyRange keys, const Workspace& workspace) const {
    const int64_t end =
        std::min(round_up(keys.end, panel_width()), round_up(p_.key_length(block.batch), vector_lanes()));
    multiply({.a = {.data = workspace.queries, .stride = query_stride_, .depth = p_.key_depth},
              .rows = block.rows,
              .columns = end - keys.begin,
              .panels = workspace.keys + keys.begin * p_.key_depth,
              .panel_depth = p_.key_depth,
              .out = workspace.scores,
              .out_stride = score_stride_},
             workspace.keys + (rounds_ ? key_floats() + keys.begin * p_.key_depth / 2 : 0), workspace);
  }

  void multiply_values(const QueryBlock& block, KeyRange keys, bool accumulate, const Workspace& workspace) const {
    multiply({.a = {.data = workspace.scores, .stride = score_stride_, .depth = keys.end - keys.begin},
              .rows = block.rows,
              .columns = value_stride_,
              .panels = workspace.values,
              .panel_depth = p_.key_length(block.batch),
              .first_row = keys.begin,
              .out = workspace.weighted,
              .out_stride = value_stride_,
              .epilogue = {.residual = accumulate ? workspace.weighted : nullptr, .residual_stride = value_stride_}},
             workspace.values + (rounds_ ? value_floats() : 0), workspace);
  }

  const Attention& p_;
  float* weights_;
  int64_t step_keys_;
  const ScoreKernels& kernels_;
  bool rounds_;
  int64_t block_rows_;
  int64_t blocks_;
  int64_t query_stride_;
  int64_t value_stride_;
  int64_t score_stride_;
};

void copy_past(const Attention& p, const Compute& compute) {
  if (p.past_length == 0) return;
  compute.parallel_for(p.batches * p.kv_heads, [&](int64_t index, int /*worker*/) {
    const int64_t batch = index / p.kv_heads;
    const int64_t head = index % p.kv_heads;
    std::copy_n(p.past_k.at(batch, head), p.past_length * p.key_depth, const_cast<float*>(p.k.at(batch, head)));
    std::copy_n(p.past_v.at(batch, head), p.past_length * p.value_depth, const_cast<float*>(p.v.at(batch, head)));
  });
}

}  // namespace

void attention(const Attention& problem, Compute& compute, float* weights) {
  const bool is_empty = problem.batches == 0 || problem.heads == 0 || problem.queries == 0 ||
                        (problem.value_depth == 0 && weights == nullptr);
  if (!is_empty && weights == nullptr && suits_decoding(problem)) return attend_while_decoding(problem, compute);
  copy_past(problem, compute);
  if (!is_empty) AttentionRun(problem, weights).run(compute);
}

}  // namespace whimbrel::cpu
