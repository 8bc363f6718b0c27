#include "cpu/attention/attention.h"

#include <algorithm>
#include <utility>

#include "base/denormals.h"
#include "cpu/attention/scores.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"

namespace whimbrel::cpu {
namespace {

// A block's scores stay in L2. Longer rows take several steps of a running softmax.
constexpr int64_t kBlockRows = 8 * kTileRows;
constexpr int64_t kKeysPerStep = 512;
constexpr int64_t kLineFloats = 16;

// A thread packs a head's keys and values when it first meets them, and keeps them for its following blocks.
struct alignas(kAlignment) Workspace {
  float* keys;
  float* values;
  float* queries;
  float* scores;
  float* mask_row;
  float* weighted;
  int64_t packed_head;
  bool measured;
  float key_magnitude;  // Once measured; not finite if any key or value is not.
};

bool has_unit_stride(const HeadView<const float>& view) { return view.row_stride == 1 || view.column_stride == 1; }

class AttentionRun {
 public:
  AttentionRun(const Attention& problem, float* weights)
      : p_(problem),
        weights_(weights),
        step_keys_(weights != nullptr ? p_.keys : kKeysPerStep),
        kernels_(score_kernels()),
        packs_(p_.queries > kUnpackedRowLimit || !has_unit_stride(p_.k) || !has_unit_stride(p_.v)),
        block_rows_(
            std::min(p_.queries, round_up(divide_up(p_.queries, divide_up(p_.queries, kBlockRows)), kTileRows))),
        blocks_(divide_up(p_.queries, block_rows_)),
        query_stride_(round_up(p_.key_depth, vector_lanes())),
        value_stride_(round_up(p_.value_depth, vector_lanes())),
        // The extra line keeps the rows out of each other's cache sets.
        score_stride_(round_up(std::min(p_.keys, step_keys_), 4 * kLineFloats) + kLineFloats) {}

  void run(Compute& compute) const {
    const int64_t sizes[] = {packs_ ? packed_floats(p_.key_depth, p_.keys) : 0,
                             packs_ ? p_.keys * value_stride_ : 0,
                             block_rows_ * query_stride_,
                             block_rows_ * score_stride_,
                             packs_ ? p_.keys + kLineFloats : 0,
                             block_rows_ * value_stride_};
    int64_t floats = 0;
    for (const int64_t size : sizes) floats += round_up(size, kLineFloats);
    const auto memory = compute.scratch<float>(floats * compute.threads());
    const auto workspaces = compute.scratch<Workspace>(compute.threads());
    float* next = memory.data();
    const auto take = [&](int part) { return std::exchange(next, next + round_up(sizes[part], kLineFloats)); };
    for (Workspace& workspace : workspaces.span()) {
      workspace = {take(0), take(1), take(2), take(3), take(4), take(5), -1, false, 0};
    }

    const Scratch<KeyRange> kept = find_kept_keys(compute);
    const int64_t work = std::max(block_rows_, kTileRows) * (p_.keys + 16) * (p_.key_depth + p_.value_depth + 16);
    compute.parallel_ranges(p_.batches * p_.heads * blocks_, divide_up(kLeastTaskWork, work),
                            [&](int64_t begin, int64_t end, int worker) {
                              const FlushDenormals flush;
                              for (int64_t task = begin; task < end; ++task)
                                run_block(task, kept.data(), workspaces[worker]);
                            });
  }

 private:
  // A long mask that all heads share is searched once, not once a head. Null for any other.
  Scratch<KeyRange> find_kept_keys(Compute& compute) const {
    const HeadView<const uint8_t>& keep = p_.keep;
    if (!packs_ || p_.keys <= kKeysPerStep || p_.mask.data != nullptr || keep.data == nullptr) return {};
    if (keep.head_stride != 0 || keep.row_stride == 0 || keep.column_stride != 1) return {};
    auto kept = compute.scratch<KeyRange>(p_.batches * p_.queries);
    compute.parallel_ranges(p_.batches * p_.queries, kBlockRows, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t row = begin; row < end; ++row)
        kept[row] = kernels_.kept_keys(p_, row / p_.queries, 0, row % p_.queries);
    });
    return kept;
  }

  void run_block(int64_t task, const KeyRange* kept, Workspace& workspace) const {
    KeyRange visible[kBlockRows];
    const int64_t first_query = task % blocks_ * block_rows_;
    const int64_t batch = task / blocks_ / p_.heads;
    const QueryBlock block{&p_,
                           batch,
                           task / blocks_ % p_.heads,
                           first_query,
                           std::min(block_rows_, p_.queries - first_query),
                           visible,
                           kept != nullptr ? kept + batch * p_.queries + first_query : nullptr};
    for (int64_t row = 0; row < block.rows; ++row) visible[row] = p_.visible_keys(block.batch, first_query + row);

    if (query_stride_ != p_.key_depth) std::fill_n(workspace.queries, block.rows * query_stride_, 0.0F);
    copy_scaled({p_.q.at(block.batch, block.head, first_query), p_.q.row_stride, p_.q.column_stride}, block.rows,
                p_.key_depth, p_.scale, workspace.queries, query_stride_);
    KeyRange keys{visible[0].begin, visible[block.rows - 1].end};
    if (packs_) {
      pack_head(block, workspace);
      if (weights_ == nullptr && masks_may_trim(block)) keys = trim_keys(block, keys, workspace);
      keys.begin -= keys.begin % panel_width();
    }

    float largest[kBlockRows];
    float sums[kBlockRows] = {};
    RunningSoftmax running{largest, sums, workspace.weighted, value_stride_, false};
    for (int64_t key = keys.begin; key < keys.end; key += step_keys_) {
      const KeyRange step{key, std::min(key + step_keys_, keys.end)};
      multiply_keys(block, step, workspace);
      kernels_.weigh(block, step, workspace.scores, score_stride_, running);
      multiply_values(block, step, running.started, workspace);
      running.started = true;
    }
    kernels_.write_rows(block, running);
    for (int64_t row = 0; row < block.rows && weights_ != nullptr; ++row) {
      copy_scaled({workspace.scores + row * score_stride_}, 1, p_.keys, 1 / sums[row],
                  weights_ + (task / blocks_ * p_.queries + first_query + row) * p_.keys, 0);
    }
  }

  void pack_head(const QueryBlock& block, Workspace& workspace) const {
    const int64_t head = p_.kv_head(block.head);
    if (std::exchange(workspace.packed_head, block.batch * p_.kv_heads + head) == block.batch * p_.kv_heads + head)
      return;
    workspace.measured = false;
    const int64_t length = p_.key_length(block.batch);
    pack_panels({.source = {p_.k.at(block.batch, head), p_.k.column_stride, p_.k.row_stride},
                 .depth = p_.key_depth,
                 .columns = length,
                 .panels = workspace.keys,
                 .panel_depth = p_.key_depth});
    pack_panels({.source = {p_.v.at(block.batch, head), p_.v.row_stride, p_.v.column_stride},
                 .depth = length,
                 .columns = p_.value_depth,
                 .panels = workspace.values,
                 .panel_depth = length});
  }

  // A glance at the outermost keys of the block's outermost rows spares unpadded input the full search.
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
      const KeyRange weighty = kernels_.weighty_keys(block, row, bound, workspace.mask_row);
      if (weighty.begin < weighty.end) kept = {std::min(kept.begin, weighty.begin), std::max(kept.end, weighty.end)};
    }
    return kept;
  }

  void multiply_keys(const QueryBlock& block, KeyRange keys, const Workspace& workspace) const {
    if (!packs_) {
      return multiply_unpacked({.a = workspace.queries,
                                .a_stride = query_stride_,
                                .b = p_.k.at(block.batch, p_.kv_head(block.head), keys.begin),
                                .b_row_stride = p_.k.column_stride,
                                .b_column_stride = p_.k.row_stride,
                                .rows = block.rows,
                                .columns = keys.end - keys.begin,
                                .depth = p_.key_depth,
                                .out = workspace.scores,
                                .out_stride = score_stride_});
    }
    const int64_t end =
        std::min(round_up(keys.end, panel_width()), round_up(p_.key_length(block.batch), vector_lanes()));
    multiply_block({.a = {.data = workspace.queries, .stride = query_stride_, .depth = p_.key_depth},
                    .rows = block.rows,
                    .columns = end - keys.begin,
                    .panels = workspace.keys + keys.begin * p_.key_depth,
                    .panel_depth = p_.key_depth,
                    .out = workspace.scores,
                    .out_stride = score_stride_});
  }

  void multiply_values(const QueryBlock& block, KeyRange keys, bool accumulate, const Workspace& workspace) const {
    if (!packs_) {
      return multiply_unpacked({.a = workspace.scores,
                                .a_stride = score_stride_,
                                .b = p_.v.at(block.batch, p_.kv_head(block.head), keys.begin),
                                .b_row_stride = p_.v.row_stride,
                                .b_column_stride = p_.v.column_stride,
                                .rows = block.rows,
                                .columns = p_.value_depth,
                                .depth = keys.end - keys.begin,
                                .out = workspace.weighted,
                                .out_stride = value_stride_,
                                .accumulate = accumulate});
    }
    multiply_block(
        {.a = {.data = workspace.scores, .stride = score_stride_, .depth = keys.end - keys.begin},
         .rows = block.rows,
         .columns = value_stride_,
         .panels = workspace.values,
         .panel_depth = p_.key_length(block.batch),
         .first_row = keys.begin,
         .out = workspace.weighted,
         .out_stride = value_stride_,
         .epilogue = {.residual = accumulate ? workspace.weighted : nullptr, .residual_stride = value_stride_}});
  }

  const Attention& p_;
  float* weights_;
  int64_t step_keys_;
  const ScoreKernels& kernels_;
  bool packs_;
  int64_t block_rows_;
  int64_t blocks_;
  int64_t query_stride_;
  int64_t value_stride_;
  int64_t score_stride_;
};

}  // namespace

void attention(const Attention& problem, Compute& compute, float* weights) {
  if (problem.batches == 0 || problem.heads == 0 || problem.queries == 0) return;
  if (problem.value_depth == 0 && weights == nullptr) return;
  AttentionRun(problem, weights).run(compute);
}

}  // namespace whimbrel::cpu
