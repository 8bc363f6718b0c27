#include "cpu/attention/attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "base/memory/arena.h"
#include "base/threads/loop_meter.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();

enum class Layout { HeadsFirst, RowsFirst, Transposed, HeadsLast };

template <typename T>
HeadView<T> view(T* data, Layout layout, int64_t heads, int64_t rows, int64_t columns) {
  const int64_t batch = heads * rows * columns;
  if (layout == Layout::HeadsFirst) return {data, batch, rows * columns, columns, 1};
  if (layout == Layout::RowsFirst) return {data, batch, columns, heads * columns, 1};
  if (layout == Layout::Transposed) return {data, batch, rows * columns, 1, rows};
  return {data, batch, 1, columns * heads, heads};
}

// Two batches of four query heads on two key heads, with random values.
class Problem {
 public:
  Problem(int64_t queries, int64_t keys, int64_t key_depth = 12, int64_t value_depth = 9,
          Layout layout = Layout::RowsFirst)
      : q(random_floats(8 * queries * key_depth, 1)),
        k(random_floats(4 * keys * key_depth, 2)),
        v(random_floats(4 * keys * value_depth, 3)),
        p{2,
          4,
          2,
          queries,
          keys,
          key_depth,
          value_depth,
          view<const float>(q.data(), layout, 4, queries, key_depth),
          view<const float>(k.data(), layout, 2, keys, key_depth),
          view<const float>(v.data(), layout, 2, keys, value_depth),
          view<float>(nullptr, layout, 4, queries, value_depth),
          0.7F} {}

  // An additive mask of (batch, query, key), shared by the heads, and by the queries unless `per_query`.
  void set_mask(bool per_query, const std::function<float(int64_t, int64_t, int64_t)>& value) {
    const int64_t rows = per_query ? p.queries : 1;
    mask_.resize(2 * rows * p.keys);
    for (int64_t i = 0; i < mask_.size(); ++i) mask_[i] = value(i / p.keys / rows, i / p.keys % rows, i % p.keys);
    p.mask = {mask_.data(), rows * p.keys, 0, per_query ? p.keys : 0, 1};
  }

  void check() const {
    SCOPED_TRACE(testing::Message() << p.queries << " queries, " << p.keys << " keys");
    std::vector<double> expected(8 * p.queries * p.value_depth);
    for (int64_t i = 0; i < 8 * p.queries; ++i)
      expect_row(i / p.queries / 4, i / p.queries % 4, i % p.queries, expected);
    check_kernel(std::vector<float>(expected.size(), 9), expected, 3e-6, [&](float* out, Compute& compute) {
      Attention call = p;
      call.out.data = out;
      attention(call, compute);
    });
  }

  GuardedFloats q;
  GuardedFloats k;
  GuardedFloats v;
  Attention p;

 private:
  double score(int64_t batch, int64_t head, int64_t query, int64_t key) const {
    const int64_t position = query + p.causal_offset + (p.causal_offsets != nullptr ? p.causal_offsets[batch] : 0);
    if ((p.causal && key > position) || (p.window > 0 && key <= position - p.window)) return -kInfinity;
    const float* a = p.q.at(batch, head, query);
    const float* b = p.k.at(batch, head / 2, key);
    double s = 0;
    for (int64_t d = 0; d < p.key_depth; ++d)
      s += static_cast<double>(a[d * p.q.column_stride]) * b[d * p.k.column_stride];
    s *= p.scale;
    if (p.softcap > 0) s = p.softcap * std::tanh(s / p.softcap);
    if (p.keep.data != nullptr && (p.keep.at(batch, head, query)[key * p.keep.column_stride] != 0) == p.invert_keep)
      s = p.fill;
    return p.mask.data != nullptr ? s + p.mask.at(batch, head, query)[key * p.mask.column_stride] : s;
  }

  void expect_row(int64_t batch, int64_t head, int64_t query, std::vector<double>& expected) const {
    std::vector<double> weights(p.key_lengths != nullptr ? p.key_lengths[batch] : p.keys);
    double top = -kInfinity;
    for (int64_t key = 0; key < weights.size(); ++key)
      top = std::max(top, weights[key] = score(batch, head, query, key));
    double sum = 0;
    for (double& weight : weights) sum += weight = std::exp(weight - top);
    double* out = expected.data() + batch * p.out.batch_stride + head * p.out.head_stride + query * p.out.row_stride;
    for (int64_t d = 0; d < p.value_depth; ++d) {
      const float* values = p.v.at(batch, head / 2) + d * p.v.column_stride;
      double total = 0;
      for (int64_t key = 0; key < weights.size(); ++key) total += weights[key] * values[key * p.v.row_stride];
      out[d * p.out.column_stride] = top == -kInfinity && p.zero_masked_rows ? 0 : total / sum;
    }
  }

  std::vector<float> mask_;
};

TEST(Attention, MatchesANaiveSoftmaxInEveryLayoutAndAroundItsBlocks) {
  for (const Layout layout : {Layout::HeadsFirst, Layout::RowsFirst, Layout::Transposed, Layout::HeadsLast}) {
    Problem(1, 1, 1, 1, layout).check();
    Problem(1, 600, 20, 150, layout).check();
    Problem(3, 17, 32, 32, layout).check();
    Problem(4, 64, 16, 70, layout).check();
    Problem(49, 65, 17, 5, layout).check();
    Problem(7, 1030, 8, 8, layout).check();
  }
}

TEST(Attention, StaysAccurateOverEightThousandKeys) {
  Problem(1, 8192, 4, 4).check();
  Problem(5, 8192, 4, 4).check();
}

TEST(Attention, NeedsFarLessMemoryThanItsScoreMatrix) {
  Problem problem(64, 8192, 2, 2);  // One head's scores are 2 MiB.
  std::fill_n(problem.v.data(), 4 * 8192 * 2, 3.0F);
  std::vector<float> out(size_t{8} * 64 * 2);
  problem.p.out.data = out.data();
  Compute compute(1, std::make_shared<Arena>(page_allocator(), 1 << 20), nullptr);
  attention(problem.p, compute);
  for (const float value : out) ASSERT_NEAR(value, 3, 1e-4);
}

TEST(Attention, DecodingJoinsItsSpansOfKeysWhereverTheVisibleOnesLie) {
  const int64_t lengths[] = {700, 130};
  const int64_t offsets[] = {640, 100};
  for (const int64_t queries : {1, 3}) {
    for (const int64_t window : {0, 5, 200}) {
      Problem problem(queries, 700);
      problem.p.causal = true;
      problem.p.key_lengths = lengths;
      problem.p.causal_offsets = offsets;
      problem.p.window = window;
      problem.check();
    }
    // Whole spans have no weight: all of them in batch 0, and all but the last in batch 1.
    Problem masked(queries, 400);
    masked.set_mask(false,
                    [](int64_t batch, int64_t, int64_t key) { return key < 390 || batch == 0 ? -kInfinity : 0; });
    masked.check();
    masked.p.zero_masked_rows = true;
    masked.check();
  }
}

TEST(Attention, CopiesAPastCacheWhileItReadsItAndGivesTheSameBits) {
  for (const auto& [queries, keys, window] :
       {std::tuple{1, 2, 0}, {1, 129, 0}, {3, 300, 0}, {1, 300, 20}, {7, 40, 0}}) {
    Problem problem(queries, keys, 16, 9, Layout::HeadsFirst);
    problem.p.causal = true;
    problem.p.causal_offset = keys - queries;
    problem.p.window = window;
    for (const int threads : {1, 64}) {
      Compute compute(threads);
      std::vector<float> expected(8 * problem.p.queries * 9);
      problem.p.out.data = expected.data();
      attention(problem.p, compute);

      Attention appending = problem.p;
      appending.past_k = problem.p.k;
      appending.past_v = problem.p.v;
      appending.past_length = keys - queries;
      const GuardedFloats k(problem.k.values());
      const GuardedFloats v(problem.v.values());
      for (int64_t head = 0; head < 4; ++head) {
        std::fill_n(&k[head * keys * 16], appending.past_length * 16, NAN);
        std::fill_n(&v[head * keys * 9], appending.past_length * 9, NAN);
      }
      std::vector<float> out(expected.size());
      appending.k.data = k.data();
      appending.v.data = v.data();
      appending.out.data = out.data();
      attention(appending, compute);
      EXPECT_EQ(out, expected) << keys;
      EXPECT_EQ(k.values(), problem.k.values()) << keys;
      EXPECT_EQ(v.values(), problem.v.values()) << keys;
    }
  }
}

TEST(Attention, DecodingHasTasksForSixtyFourThreads) {
  Problem problem(1, 2048, 64, 64);
  std::vector<float> out(int64_t{8} * 64);
  problem.p.out.data = out.data();
  LoopMeter meter;
  Compute compute(64);
  compute.measure(&meter, true);
  attention(problem.p, compute);
  EXPECT_GE(meter.totals().tasks, 64);
}

TEST(Attention, APromptsKeysAndValuesArePackedOnceForAllThreads) {
  constexpr int64_t kKeys = 4096;
  constexpr int64_t kDepth = 128;
  Problem problem(8, kKeys, kDepth, kDepth);
  std::vector<float> out(64 * kDepth);
  problem.p.out.data = out.data();
  // A copy for each thread would take 16 times the inputs.
  const int64_t input_bytes = 8 * kKeys * kDepth * sizeof(float);
  Compute compute(64, std::make_shared<Arena>(page_allocator(), input_bytes * 3 / 2), nullptr);
  EXPECT_NO_THROW(attention(problem.p, compute));
}

TEST(Attention, TakesEmptySizes) {
  Problem(0, 5).check();
  Problem(5, 0).check();
  Problem(5, 3, 0, 4).check();
}

TEST(Attention, AppliesSoftcapKeepAndMaskInThatOrder) {
  for (const int64_t queries : {2, 21}) {
    for (const Layout layout : {Layout::HeadsFirst, Layout::Transposed}) {
      Problem problem(queries, 37);
      const std::vector<float> mask = random_floats(8 * queries * 37, 4);
      std::vector<uint8_t> keep;
      for (const float value : random_floats(8 * queries * 37, 5)) keep.push_back(value > 0 ? 255 : 0);
      problem.p.softcap = 1.5F;
      problem.p.keep = view<const uint8_t>(keep.data(), layout, 4, queries, 37);
      problem.p.fill = -0.5F;
      problem.p.mask = view(mask.data(), layout, 4, queries, 37);
      problem.check();
      problem.p.invert_keep = true;
      problem.check();
    }
  }
}

TEST(Attention, HonoursCausalityWindowsAndKeyLengths) {
  const int64_t lengths[] = {560, 31};
  const int64_t offsets[] = {480, -3};
  for (const int64_t queries : {1, 70}) {
    Problem problem(queries, 570, 4, 4);
    problem.p.zero_masked_rows = true;
    problem.p.causal = true;
    problem.p.causal_offset = 2;
    problem.check();
    problem.p.causal_offsets = offsets;
    problem.check();
    problem.p.window = 20;
    problem.check();
    problem.p.causal = false;
    problem.p.key_lengths = lengths;
    problem.k[4 * 570 * 4 - 1] = problem.v[4 * 570 * 4 - 1] = std::nanf("");
    problem.check();
  }
}

TEST(Attention, SkippingMaskedKeysChangesNoResult) {
  for (const float masked : {-kInfinity, kLowest, -10000.0F}) {
    Problem padded(20, 150);
    padded.set_mask(
        false, [=](int64_t batch, int64_t, int64_t key) { return (batch == 0 ? key < 41 : key > 85) ? 0 : masked; });
    padded.check();
    Problem causal(100, 100, 4, 4);
    causal.set_mask(true, [=](int64_t, int64_t query, int64_t key) { return key <= query ? 0 : masked; });
    causal.check();
  }
}

TEST(Attention, AMaskedKeyStillCountsWhereItsScoreOutweighsTheMask) {
  Problem problem(8, 100, 1, 3);
  std::fill_n(problem.q.data(), 8 * 8, 1.0F);
  problem.k[199] = 20000;
  problem.set_mask(false, [](int64_t, int64_t, int64_t key) { return key < 10 ? 0 : -10000.0F; });
  problem.check();
}

TEST(Attention, ANanInAMaskedKeyOrValueReachesTheResultAsInThePlainGraph) {
  Problem problem(8, 100, 4, 4);
  problem.k[799] = problem.v[1599] = std::nanf("");
  problem.set_mask(false, [](int64_t, int64_t, int64_t key) { return key < 10 ? 0 : -kInfinity; });
  problem.check();
}

TEST(Attention, AFullyMaskedRowIsUniformNanOrZero) {
  for (const float masked : {kLowest, -kInfinity}) {
    Problem problem(7, 530, 4, 4);
    problem.set_mask(true, [=](int64_t, int64_t query, int64_t key) { return query == 3 || key < 520 ? masked : 0; });
    problem.check();
    problem.p.zero_masked_rows = true;
    problem.check();
  }
}

}  // namespace
}  // namespace whimbrel::cpu
