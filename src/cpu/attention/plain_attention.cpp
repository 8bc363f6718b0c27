#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "base/vectorize.h"
#include "cpu/attention/attention.h"

namespace whimbrel::cpu {
namespace {

template <typename T>
void softmax(std::span<T> scores, T sink, bool zero_if_masked) {
  T largest = sink;
  for (const T score : scores) largest = std::isnan(score) ? score : std::max(largest, score);
  if (zero_if_masked && largest == -std::numeric_limits<T>::infinity())
    return std::fill(scores.begin(), scores.end(), 0);
  double sum = std::exp(sink - largest);
  for (T& score : scores) sum += score = std::exp(score - largest);
  for (T& score : scores) score = static_cast<T>(score / sum);
}

template <typename T>
void attend(const AttentionOf<T>& p, int64_t batch, int64_t head, int64_t query, std::span<T> row, ScoreStage stage,
            T* scores) {
  constexpr T kHidden = -std::numeric_limits<T>::infinity();
  const auto reached = [&](ScoreStage now) {
    if (scores != nullptr && now == stage) std::copy(row.begin(), row.end(), scores);
  };
  const T* q = p.q.at(batch, head, query);
  for (int64_t key = 0; key < p.keys; ++key) {
    const T* k = p.k.at(batch, p.kv_head(head), key);
    T sum = 0;
    if (p.q.column_stride == 1 && p.k.column_stride == 1) {
      WHIMBREL_VECTORIZE_SUM
      for (int64_t i = 0; i < p.key_depth; ++i) sum += q[i] * k[i];
    } else {
      for (int64_t i = 0; i < p.key_depth; ++i) sum += q[i * p.q.column_stride] * k[i * p.k.column_stride];
    }
    row[key] = sum * p.scale;
  }
  reached(ScoreStage::Product);
  for (T& score : row) score = p.softcap > 0 ? p.softcap * std::tanh(score / p.softcap) : score;
  reached(ScoreStage::Capped);
  const KeyRange visible = p.visible_keys(batch, query);
  for (int64_t key = 0; key < p.keys; ++key) {
    if (key < visible.begin || key >= visible.end) {
      row[key] = kHidden;
      continue;
    }
    if (p.keep.data != nullptr && (p.keep.at(batch, head, query)[key * p.keep.column_stride] != 0) == p.invert_keep) {
      row[key] = p.adds_fill ? row[key] + p.fill : p.fill;
    }
    if (p.mask.data != nullptr) row[key] += p.mask.at(batch, head, query)[key * p.mask.column_stride];
  }
  reached(ScoreStage::Masked);
  softmax(row, p.sinks != nullptr ? p.sinks[head] : kHidden, p.zero_masked_rows);
  if (p.zero_nan_rows && !row.empty() && std::isnan(row[0])) std::fill(row.begin(), row.end(), 0);
  reached(ScoreStage::Weights);

  T* out = p.out.at(batch, head, query);
  for (int64_t i = 0; i < p.value_depth; ++i) out[i * p.out.column_stride] = 0;
  for (int64_t key = visible.begin; key < visible.end; ++key) {
    const T* v = p.v.at(batch, p.kv_head(head), key);
    const T weight = row[key];
    if (p.out.column_stride == 1 && p.v.column_stride == 1) {
      WHIMBREL_VECTORIZE
      for (int64_t i = 0; i < p.value_depth; ++i) out[i] += weight * v[i];
    } else {
      for (int64_t i = 0; i < p.value_depth; ++i) out[i * p.out.column_stride] += weight * v[i * p.v.column_stride];
    }
  }
}

}  // namespace

template <typename T>
void plain_attention(const AttentionOf<T>& p, ScoreStage stage, T* scores, Compute& compute) {
  const auto rows = compute.scratch<T>(p.keys * compute.threads());
  compute.parallel_for(p.batches * p.heads * p.queries, [&](int64_t row, int worker) {
    attend(p, row / p.queries / p.heads, row / p.queries % p.heads, row % p.queries,
           rows.span().subspan(worker * p.keys, p.keys), stage, scores != nullptr ? scores + row * p.keys : nullptr);
  });
}

template void plain_attention(const AttentionOf<float>&, ScoreStage, float*, Compute&);
template void plain_attention(const AttentionOf<double>&, ScoreStage, double*, Compute&);

}  // namespace whimbrel::cpu
