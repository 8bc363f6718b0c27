#include <algorithm>
#include <numeric>

#include "cpu/ml/suppression.h"
#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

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
    const cpu::SuppressionRule rule{
        centred_, std::clamp<int64_t>(optional<int64_t>(io, 2, "max_output_boxes_per_class").value_or(0), 0, count),
        optional<float>(io, 3, "iou_threshold").value_or(0), optional<float>(io, 4, "score_threshold")};
    if (!(rule.most_overlap >= 0 && rule.most_overlap <= 1))
      fail(ErrorCode::InvalidArgument, "iou_threshold is {}, but must be from 0 to 1", rule.most_overlap);

    const int64_t lists = rule.most_boxes > 0 ? shape[0] * shape[1] : 0;
    const Scratch<int64_t> chosen = io.compute().scratch<int64_t>(lists * rule.most_boxes);
    const Scratch<int64_t> lengths = io.compute().scratch<int64_t>(lists);
    io.compute().parallel_ranges(lists, cpu::rows_per_grain(4 * count), [&](int64_t list, int64_t end, int) {
      for (; list < end; ++list) {
        lengths[list] =
            cpu::suppress(io.input<float>(0) + list / shape[1] * count * 4, io.input<float>(1) + list * count, count,
                          rule, chosen.data() + list * rule.most_boxes, io.compute());
      }
    });
    const int64_t total = std::accumulate(lengths.data(), lengths.data() + lists, int64_t{0});
    auto* out = io.allocate_output(0, ElementType::Int64, {total, 3}).data<int64_t>();
    for (int64_t list = 0; list < lists; ++list) {
      for (int64_t i = 0; i < lengths[list]; ++i) {
        for (const int64_t value : {list / shape[1], list % shape[1], chosen[list * rule.most_boxes + i]})
          *out++ = value;
      }
    }
  }

 private:
  template <class T>
  static std::optional<T> optional(const Call& io, int index, std::string_view name) {
    if (!io.has_input(index) || io.input(index).size() == 0) return std::nullopt;
    return scalar_of<T>(io.input(index), name);
  }

  bool centred_;
};

}  // namespace

void add_suppression_ops(Registry& ops) { ops.add<NonMaxSuppression>("NonMaxSuppression", since(10)).inputs(2, 5); }

}  // namespace whimbrel
