#include "cpu/attention/decoding.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

#include "base/threads/denormals.h"
#include "cpu/attention/scores.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/move/stream.h"

namespace whimbrel::cpu {
namespace {

// Keys are taken so many at a time. A task is a span of such steps, of which a head has at most kMostKeySpans. The
// split depends on the number of keys alone, so results do not depend on the number of threads.
constexpr int64_t kStepKeys = 128;
constexpr int64_t kMostKeySpans = 64;
// The extra line keeps the rows out of each other's cache sets.
constexpr int64_t kScoreStride = kStepKeys + kAlignment / sizeof(float);

// The keys or the values of one head, whose first rows may still lie in the past cache.
struct CachedRows {
  const HeadView<const float>& present;
  const HeadView<const float>& past;
  int64_t past_length;
  int64_t batch;
  int64_t head;
  int64_t depth;

  const HeadView<const float>& holder(int64_t key) const { return key < past_length ? past : present; }
  const float* at(int64_t key) const { return holder(key).at(batch, head, key); }

  // For the product before the one that reads these rows to prefetch.
  std::span<const float> dense(KeyRange keys) const {
    if (keys.begin >= keys.end || holder(keys.begin).row_stride != depth) return {};
    return {at(keys.begin),
            static_cast<size_t>(((keys.begin < past_length ? std::min(keys.end, past_length) : keys.end) - keys.begin) *
                                depth)};
  }

  void copy_past(KeyRange keys) const {
    const int64_t count = std::min(keys.end, past_length) - keys.begin;
    if (count > 0)
      stream_floats(at(keys.begin), const_cast<float*>(present.at(batch, head, keys.begin)), count * depth);
  }

  // Calls visit() for the part of the keys that is past, and for the rest.
  template <class Visit>
  void for_each_part(KeyRange keys, const Visit& visit) const {
    const int64_t middle = std::clamp(past_length, keys.begin, keys.end);
    if (keys.begin < middle) visit(KeyRange{keys.begin, middle});
    if (middle < keys.end) visit(KeyRange{middle, keys.end});
  }
};

// A team is the query heads that one task takes together: all that share their keys, unless threads would be left idle.
class DecodingRun {
 public:
  DecodingRun(const Attention& problem, const Compute& compute)
      : p_(problem),
        compute_(compute),
        span_keys_(round_up(divide_up(std::max<int64_t>(p_.keys, 1), kMostKeySpans), kStepKeys)),
        spans_(divide_up(std::max<int64_t>(p_.keys, 1), span_keys_)),
        team_heads_(choose_team()),
        teams_(p_.batches * p_.heads / team_heads_),
        rows_(team_heads_ * p_.queries),
        query_stride_(round_up(p_.key_depth, vector_lanes())),
        value_stride_(round_up(p_.value_depth, vector_lanes())),
        span_floats_(in_lines(rows_ * (value_stride_ + 2))),
        worker_floats_(in_lines(rows_ * (query_stride_ + kScoreStride) + p_.queries * value_stride_)),
        memory_(compute.scratch<float>(teams_ * spans_ * span_floats_ + compute.threads() * worker_floats_)),
        spans_done_(compute.scratch<int64_t>(teams_)) {}

  // The thread that finishes a team's last span joins them.
  void run() const {
    std::ranges::fill(spans_done_.span(), 0);
    // Reading a key takes as long as multiplying it by about eight rows.
    const int64_t work =
        std::max<int64_t>(rows_, 8) * (std::min(p_.keys, span_keys_) + 16) * (p_.key_depth + p_.value_depth + 16);
    compute_.parallel_ranges(
        teams_ * spans_, divide_up(kLeastTaskWork, work), [&](int64_t task, int64_t end, int worker) {
          const FlushDenormals flush;
          float* workspace = &memory_[teams_ * spans_ * span_floats_ + worker * worker_floats_];
          for (; task < end; ++task) {
            const int64_t team = task / spans_;
            KeyRange visible[kUnpackedRowLimit];
            const QueryBlock block{
                &p_, team * team_heads_ / p_.heads, team * team_heads_ % p_.heads, 0, p_.queries, visible, nullptr};
            for (int64_t query = 0; query < p_.queries; ++query) visible[query] = p_.visible_keys(block.batch, query);
            run_span(block, team, task % spans_, workspace);
            if (std::atomic_ref(spans_done_[team]).fetch_add(1, std::memory_order_acq_rel) + 1 == spans_)
              join_spans(block, team, workspace);
          }
        });
  }

 private:
  static int64_t in_lines(int64_t floats) { return round_up(floats, kAlignment / sizeof(float)); }

  int64_t choose_team() const {
    const int64_t group = p_.heads / p_.kv_heads;
    int64_t size = group;
    while (size > 1 && (group % size != 0 || p_.batches * p_.heads / size * spans_ < compute_.threads())) --size;
    return size;
  }

  // The running softmax of one head of a team, over one span.
  RunningSoftmax softmax_of(int64_t team, int64_t span, int64_t member, bool started) const {
    float* values = &memory_[(team * spans_ + span) * span_floats_];
    float* largest = values + rows_ * value_stride_ + member * p_.queries;
    return {largest, largest + rows_, values + member * p_.queries * value_stride_, value_stride_, started};
  }

  static QueryBlock member_of(QueryBlock block, int64_t member) {
    block.head += member;
    return block;
  }

  static KeyRange seen_by(const QueryBlock& block) {
    return {block.visible[0].begin, block.visible[block.rows - 1].end};
  }

  void run_span(const QueryBlock& block, int64_t team, int64_t span, float* workspace) const {
    float* queries = workspace;
    float* scores = queries + rows_ * query_stride_;
    for (int64_t member = 0; member < team_heads_; ++member) {
      copy_scaled({p_.q.at(block.batch, block.head + member), p_.q.row_stride, p_.q.column_stride}, p_.queries,
                  p_.key_depth, p_.scale, queries + member * p_.queries * query_stride_, query_stride_);
      std::fill_n(softmax_of(team, span, member, false).sums, p_.queries, 0.0F);
    }
    const CachedRows k{p_.k, p_.past_k, p_.past_length, block.batch, p_.kv_head(block.head), p_.key_depth};
    const CachedRows v{p_.v, p_.past_v, p_.past_length, block.batch, p_.kv_head(block.head), p_.value_depth};
    const bool copies = block.head % (p_.heads / p_.kv_heads) == 0;
    const KeyRange seen = seen_by(block);
    bool started = false;
    for (int64_t first = span * span_keys_; first < std::min((span + 1) * span_keys_, p_.keys); first += kStepKeys) {
      const KeyRange step{first, first + kStepKeys};
      const KeyRange keys{std::max(step.begin, seen.begin), std::min(step.end, seen.end)};
      if (keys.begin < keys.end) multiply_keys(k, keys, queries, scores, v.dense(keys));
      if (copies) k.copy_past(step);
      if (keys.begin < keys.end) {
        for (int64_t member = 0; member < team_heads_; ++member) {
          kernels_.weigh(member_of(block, member), keys, scores + member * p_.queries * kScoreStride, kScoreStride,
                         softmax_of(team, span, member, started));
        }
        multiply_values(v, keys, scores, softmax_of(team, span, 0, started),
                        k.dense({step.end, std::min(step.end + kStepKeys, seen.end)}));
        started = true;
      }
      if (copies) v.copy_past(step);
    }
  }

  void multiply_keys(const CachedRows& k, KeyRange keys, const float* queries, float* scores,
                     std::span<const float> upcoming) const {
    k.for_each_part(keys, [&](KeyRange part) {
      multiply_unpacked({.a = queries,
                         .a_stride = query_stride_,
                         .b = k.at(part.begin),
                         .b_row_stride = p_.k.column_stride,
                         .b_column_stride = k.holder(part.begin).row_stride,
                         .rows = rows_,
                         .columns = part.end - part.begin,
                         .depth = p_.key_depth,
                         .out = scores + (part.begin - keys.begin),
                         .out_stride = kScoreStride,
                         .upcoming = upcoming});
    });
  }

  void multiply_values(const CachedRows& v, KeyRange keys, const float* weights, const RunningSoftmax& running,
                       std::span<const float> upcoming) const {
    v.for_each_part(keys, [&](KeyRange part) {
      multiply_unpacked({.a = weights + (part.begin - keys.begin),
                         .a_stride = kScoreStride,
                         .b = v.at(part.begin),
                         .b_row_stride = v.holder(part.begin).row_stride,
                         .b_column_stride = p_.v.column_stride,
                         .rows = rows_,
                         .columns = p_.value_depth,
                         .depth = part.end - part.begin,
                         .out = running.values,
                         .out_stride = value_stride_,
                         .accumulate = running.started || part.begin > keys.begin,
                         .upcoming = upcoming});
    });
  }

  // Brings the spans' sums and values to the scale of the largest score of all, and adds them up in order.
  void join_spans(const QueryBlock& block, int64_t team, float* workspace) const {
    constexpr float kNoScore = -std::numeric_limits<float>::infinity();
    const KeyRange seen = seen_by(block);
    const int64_t first = seen.begin < seen.end ? seen.begin / span_keys_ : 0;
    const int64_t count = seen.begin < seen.end ? divide_up(seen.end, span_keys_) - first : 0;
    for (int64_t member = 0; member < team_heads_; ++member) {
      const RunningSoftmax own = softmax_of(team, first, member, count > 0);
      if (count <= 1) {
        kernels_.write_rows(member_of(block, member), own);
        continue;
      }
      float largest[kUnpackedRowLimit] = {};
      float sums[kUnpackedRowLimit] = {};
      for (int64_t row = 0; row < p_.queries; ++row) {
        largest[row] = kNoScore;
        for (int64_t i = 0; i < count; ++i) largest[row] = std::max(largest[row], own.largest[i * span_floats_ + row]);
        float factors[kMostKeySpans];
        for (int64_t i = 0; i < count; ++i) {
          factors[i] = std::exp(own.largest[i * span_floats_ + row] - (largest[row] == kNoScore ? 0 : largest[row]));
          sums[row] += factors[i] * own.sums[i * span_floats_ + row];
        }
        multiply_unpacked({.a = factors,
                           .b = own.values + row * value_stride_,
                           .b_row_stride = span_floats_,
                           .b_column_stride = 1,
                           .rows = 1,
                           .columns = p_.value_depth,
                           .depth = count,
                           .out = workspace + row * value_stride_});
      }
      kernels_.write_rows(member_of(block, member), {largest, sums, workspace, value_stride_, true});
    }
  }

  const Attention& p_;
  const Compute& compute_;
  const ScoreKernels& kernels_ = score_kernels();
  int64_t span_keys_;
  int64_t spans_;
  int64_t team_heads_;
  int64_t teams_;
  int64_t rows_;
  int64_t query_stride_;
  int64_t value_stride_;
  int64_t span_floats_;
  int64_t worker_floats_;
  // Each span's running softmax, and then each thread's queries and scores.
  Scratch<float> memory_;
  Scratch<int64_t> spans_done_;
};

}  // namespace

bool suits_decoding(const Attention& problem) {
  const auto has_unit_stride = [](const HeadView<const float>& view) {
    return view.row_stride == 1 || view.column_stride == 1;
  };
  return problem.queries <= kUnpackedRowLimit && has_unit_stride(problem.k) && has_unit_stride(problem.v);
}

void attend_while_decoding(const Attention& problem, const Compute& compute) { DecodingRun(problem, compute).run(); }

}  // namespace whimbrel::cpu
