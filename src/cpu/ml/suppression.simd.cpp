#include "cpu/ml/suppression.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

struct Box {
  Box(const float* values, bool is_centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = values[axis];
      const float b = values[axis + 2];
      low[axis] = is_centred ? a - b / 2 : std::min(a, b);
      high[axis] = is_centred ? a + b / 2 : std::max(a, b);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  float low[2];
  float high[2];
  float area;
};

struct Candidate {
  float score;
  int64_t index;
};

struct IsWorse {
  bool operator()(const Candidate& a, const Candidate& b) const {
    return a.score < b.score || (a.score == b.score && a.index > b.index);
  }
};

// The boxes that stay, in bands by their low edge along the first axis. A new box is compared only with the bands that
// it can reach. That matters where all classes share one list, each moved to a region of its own.
class KeptBoxes {
 public:
  KeptBoxes(const float* boxes, std::span<const Candidate> candidates, const SuppressionRule& rule,
            const Compute& compute) {
    constexpr int64_t kLeastForBands = 256;
    const auto most = std::min<int64_t>(rule.most_boxes, std::ssize(candidates));
    if (most >= kLeastForBands) choose_bands(boxes, candidates, rule.is_centred);
    starts_.resize(bands_ + 1, 0);
    for (size_t i = 0; bands_ > 1 && i < candidates.size(); ++i)
      ++starts_[band_of(Box(boxes + 4 * candidates[i].index, rule.is_centred).low[0]) + 1];
    if (bands_ == 1) starts_[1] = most;
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    ends_ = starts_;
    stride_ = starts_.back();
    fields_ = compute.scratch<float>(5 * stride_);
  }

  void add(const Box& box) {
    float* field = fields_.data() + ends_[band_of(box.low[0])]++;
    const float values[] = {box.low[0], box.high[0], box.low[1], box.high[1], box.area};
    for (int64_t i = 0; i < 5; ++i) field[i * stride_] = values[i];
  }

  bool hide(const Box& box, float most_overlap) const {
    for (int64_t band = band_of(box.low[0] - reach_), last = band_of(box.high[0]); band <= last; ++band) {
      for (int64_t i = starts_[band], end = ends_[band]; i < end; i += kLanes) {
        const auto field = [&](int64_t index) __attribute__((always_inline)) {
          return load_up_to(fields_.data() + index * stride_ + i, end - i);
        };
        const Vec first = max(Vec{}, min(field(1), splat(box.high[0])) - max(field(0), splat(box.low[0])));
        const Vec second = max(Vec{}, min(field(3), splat(box.high[1])) - max(field(2), splat(box.low[1])));
        // The spare lanes hold boxes of no size.
        const Vec shared = first * second;
        if (any((shared > 0) & (shared / (box.area + field(4) - shared) > most_overlap))) return true;
      }
    }
    return false;
  }

 private:
  void choose_bands(const float* boxes, std::span<const Candidate> candidates, bool is_centred) {
    constexpr double kMostBands = 1024;
    double lowest = HUGE_VAL;
    double highest = -HUGE_VAL;
    for (const Candidate& candidate : candidates) {
      const Box box(boxes + 4 * candidate.index, is_centred);
      if (!std::isfinite(box.high[0] - box.low[0])) return;
      lowest = std::min<double>(lowest, box.low[0]);
      highest = std::max<double>(highest, box.low[0]);
      reach_ = std::max(reach_, 1.001 * (double{box.high[0]} - box.low[0]));
    }
    if (reach_ == 0 || highest == lowest) return;
    origin_ = lowest;
    bands_ = static_cast<int64_t>(std::clamp(2 * (highest - lowest) / reach_, 1.0, kMostBands));
    bands_per_unit_ = static_cast<double>(bands_) / (highest - lowest);
  }

  int64_t band_of(double position) const {
    if (bands_ == 1) return 0;
    return static_cast<int64_t>(
        std::clamp((position - origin_) * bands_per_unit_, 0.0, static_cast<double>(bands_ - 1)));
  }

  int64_t bands_ = 1;
  double origin_ = 0;
  double bands_per_unit_ = 0;
  // No box is wider.
  double reach_ = 0;
  std::vector<int64_t> starts_;
  std::vector<int64_t> ends_;
  // Five arrays of `stride_` floats: the edges and the areas.
  Scratch<float> fields_;
  int64_t stride_ = 0;
};

}  // namespace

int64_t suppress(const float* boxes, const float* scores, int64_t count, const SuppressionRule& rule, int64_t* chosen,
                 const Compute& compute) {
  const Scratch<Candidate> heap = compute.scratch<Candidate>(count);
  Candidate* end = heap.data();
  for (int64_t i = 0; i < count; ++i) {
    // A NaN would break the order.
    if (!rule.least_score || scores[i] > *rule.least_score)
      *end++ = {std::isnan(scores[i]) ? -kInfinity : scores[i], i};
  }
  KeptBoxes kept(boxes, {heap.data(), end}, rule, compute);
  std::make_heap(heap.data(), end, IsWorse());
  int64_t length = 0;
  for (; end != heap.data() && length < rule.most_boxes; std::pop_heap(heap.data(), end--, IsWorse())) {
    if ((end - heap.data()) % 256 == 0) compute.check_stop();
    const Box box(boxes + heap[0].index * 4, rule.is_centred);
    if (kept.hide(box, rule.most_overlap)) continue;
    kept.add(box);
    chosen[length++] = heap[0].index;
  }
  return length;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(suppress, decltype(suppress))

int64_t suppress(const float* boxes, const float* scores, int64_t count, const SuppressionRule& rule, int64_t* chosen,
                 const Compute& compute) {
  return WHIMBREL_SIMD_PICK(suppress)(boxes, scores, count, rule, chosen, compute);
}

}  // namespace whimbrel::cpu
#endif
