#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

struct Box {
  Box(const float* values, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = values[axis];
      const float b = values[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  bool overlaps(const Box& other, float threshold) const {
    const auto shared = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    };
    const float intersection = shared(0) * shared(1);
    return intersection > 0 && intersection / (area + other.area - intersection) > threshold;
  }

  float low[2];
  float high[2];
  float area;
};

class NonMaxSuppression final : public Operator {
 public:
  explicit NonMaxSuppression(Attributes& attributes) : centred_(attributes.get("center_point_box", false)) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Int64);
    io.set_shape(0, {Dim::unknown(), 3});
    const Dims boxes = shape_of_rank(io, 0, 3);
    const Dims scores = shape_of_rank(io, 1, 3);
    if (differ(boxes[0], scores[0]) || differ(boxes[1], scores[2]) || differ(boxes[2], 4))
      fail(ErrorCode::InvalidArgument, "boxes of shape {} do not go with scores of shape {}", boxes, scores);
  }

  void run(Call& io) const override {
    const Shape& shape = io.input(1).shape();
    const int64_t count = shape[2];
    const Rule rule{std::clamp<int64_t>(optional<int64_t>(io, 2, "max_output_boxes_per_class").value_or(0), 0, count),
                    optional<float>(io, 3, "iou_threshold").value_or(0), optional<float>(io, 4, "score_threshold")};
    if (!(rule.overlap >= 0 && rule.overlap <= 1))
      fail(ErrorCode::InvalidArgument, "iou_threshold is {}, but must be from 0 to 1", rule.overlap);

    const int64_t lists = rule.most > 0 ? shape[0] * shape[1] : 0;
    const Scratch<int64_t> chosen = io.compute().scratch<int64_t>(lists * rule.most);
    const Scratch<int64_t> lengths = io.compute().scratch<int64_t>(lists);
    io.compute().parallel_ranges(lists, cpu::rows_per_grain(4 * count), [&](int64_t list, int64_t end, int) {
      for (; list < end; ++list) {
        lengths[list] = choose(io.input<float>(0) + list / shape[1] * count * 4, io.input<float>(1) + list * count,
                               count, rule, chosen.data() + list * rule.most, io.compute());
      }
    });
    const int64_t total = std::accumulate(lengths.data(), lengths.data() + lists, int64_t{0});
    auto* out = io.allocate_output(0, ElementType::Int64, {total, 3}).data<int64_t>();
    for (int64_t list = 0; list < lists; ++list) {
      for (int64_t i = 0; i < lengths[list]; ++i) {
        for (const int64_t value : {list / shape[1], list % shape[1], chosen[list * rule.most + i]}) *out++ = value;
      }
    }
  }

 private:
  struct Rule {
    int64_t most;
    float overlap;
    std::optional<float> score;
  };
  struct Candidate {
    float score;
    int64_t index;

    bool operator<(const Candidate& other) const {
      return score < other.score || (score == other.score && index > other.index);
    }
  };

  template <class T>
  static std::optional<T> optional(const Call& io, int index, std::string_view name) {
    if (!io.has_input(index) || io.input(index).size() == 0) return std::nullopt;
    return scalar_of<T>(io.input(index), name);
  }

  int64_t choose(const float* boxes, const float* scores, int64_t count, const Rule& rule, int64_t* chosen,
                 const Compute& compute) const {
    const Scratch<Candidate> heap = compute.scratch<Candidate>(count);
    Candidate* end = heap.data();
    for (int64_t i = 0; i < count; ++i) {
      // A NaN would break the order.
      if (!rule.score || scores[i] > *rule.score) *end++ = {std::isnan(scores[i]) ? -INFINITY : scores[i], i};
    }
    std::make_heap(heap.data(), end);
    const Scratch<Box> kept = compute.scratch<Box>(rule.most);
    int64_t length = 0;
    for (; end != heap.data() && length < rule.most; std::pop_heap(heap.data(), end--)) {
      if ((end - heap.data()) % 256 == 0) compute.check_stop();
      const Box box(boxes + heap[0].index * 4, centred_);
      const auto hides = [&](const Box& other) { return box.overlaps(other, rule.overlap); };
      if (std::any_of(kept.data(), kept.data() + length, hides)) continue;
      kept[length] = box;
      chosen[length++] = heap[0].index;
    }
    return length;
  }

  bool centred_;
};

}  // namespace

void add_suppression_ops(Registry& ops) { ops.add<NonMaxSuppression>("NonMaxSuppression", since(10)).inputs(2, 5); }

}  // namespace whimbrel
