#include "session/running/trimmed_batch.h"

#include <algorithm>
#include <numeric>

#include "base/memory/buffer.h"
#include "base/rounding.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// A further run reads all weights again, which takes about as long as so many positions do.
constexpr int64_t kPositionsPerRun = 32;
constexpr double kMostWorkKept = 0.85;
// Lengths are rounded up to so many steps, which bounds the search for groups.
constexpr int64_t kLengthSteps = 256;

// Copies row `from` of `part` to row `to` of `whole`. Positions past the part's length repeat its last: a caller may
// divide by a position's norm before it applies its mask, which zeros would not survive.
void place_row(const Tensor& part, int64_t from, Tensor& whole, int64_t to, int row_axis,
               std::span<const int> length_axes) {
  Shape box = part.shape();
  box[row_axis] = 1;
  Shape source = cpu::dense_strides(part.shape());
  const Shape target = cpu::dense_strides(whole.shape());
  from *= source[row_axis];
  to *= target[row_axis];
  const Mover mover(part, whole);
  mover.copy_box(box, from, source, to, target, Compute::single());
  for (const int axis : length_axes) {
    const int64_t own = std::exchange(box[axis], whole.shape()[axis] - box[axis]);
    const int64_t last = from + (own - 1) * std::exchange(source[axis], 0);
    mover.copy_box(box, last, source, to + own * target[axis], target, Compute::single());
  }
}

}  // namespace

std::vector<RowGroup> group_by_length(std::span<const int64_t> lengths, int64_t padded_length) {
  const int64_t step = divide_up(padded_length, kLengthSteps);
  const auto whole_work = static_cast<double>(std::ssize(lengths) * padded_length + kPositionsPerRun);
  const auto is_worthwhile = [&](int64_t work) { return static_cast<double>(work) <= kMostWorkKept * whole_work; };
  if (!is_worthwhile(std::reduce(lengths.begin(), lengths.end(), kPositionsPerRun))) return {};

  std::map<int64_t, std::vector<int64_t>, std::greater<>> by_length;
  for (int64_t row = 0; row < std::ssize(lengths); ++row)
    by_length[std::min(round_up(lengths[row], step), padded_length)].push_back(row);
  std::vector<RowGroup> classes;
  for (auto& [length, rows] : by_length) classes.push_back({std::move(rows), length});

  // work[i] is the least for the classes from i on, of which those before ends[i] then make one group.
  std::vector<int64_t> work(classes.size() + 1, 0);
  std::vector<size_t> ends(classes.size());
  for (size_t first = classes.size(); first-- > 0;) {
    work[first] = INT64_MAX;
    for (size_t end = first + 1, rows = 0; end <= classes.size(); ++end) {
      rows += classes[end - 1].rows.size();
      const int64_t total = kPositionsPerRun + static_cast<int64_t>(rows) * classes[first].length + work[end];
      if (total < work[first]) std::tie(work[first], ends[first]) = std::pair(total, end);
    }
  }
  std::vector<RowGroup> groups;
  for (size_t first = 0; first < classes.size() && is_worthwhile(work[0]); first = ends[first]) {
    RowGroup& group = groups.emplace_back(RowGroup{{}, classes[first].length});
    for (size_t i = first; i < ends[first]; ++i)
      group.rows.insert(group.rows.end(), classes[i].rows.begin(), classes[i].rows.end());
  }
  return groups;
}

std::optional<TrimmedBatch> TrimmedBatch::plan(LoadedModel& model, const RunRequest& request, PaddingConsent consent,
                                               const StopSource* stop) {
  const bool has_consent = consent.skip_padding || !consent.row_lengths.empty();
  const PackedRows packed = model.packed_rows();
  if (packed == PackedRows::Always || (packed == PackedRows::WhenAsked && has_consent)) return std::nullopt;
  const auto has_groups = [](std::span<const int64_t> lengths, int64_t length) {
    return !group_by_length(lengths, length).empty();
  };
  std::optional<PaddedBatch> batch = find_padding(model, request, PaddingSide::Right, consent, has_groups, stop);
  if (!batch) return std::nullopt;
  return TrimmedBatch(model.description()->signature, request, std::move(batch->proof),
                      group_by_length(batch->lengths, batch->length));
}

Inputs TrimmedBatch::inputs_of(const RowGroup& group) const {
  Inputs inputs;
  for (size_t index = 0; index < signature_.inputs().size(); ++index) {
    const Tensor& whole = request_.inputs[index]->tensor();
    Shape box = whole.shape();
    box[0] = std::ssize(group.rows);
    for (const int axis : proof_->question.inputs[index].length_axes) box[axis] = group.length;
    Tensor part = allocate_tensor(whole.type(), box);
    const Shape source = cpu::dense_strides(whole.shape());
    const Shape target = cpu::dense_strides(box);
    box[0] = 1;
    const Mover mover(whole, part);
    for (int64_t i = 0; i < std::ssize(group.rows); ++i)
      mover.copy_box(box, group.rows[i] * source[0], source, i * target[0], target, Compute::single());
    inputs.emplace_back(signature_.inputs()[index].name, std::move(part));
  }
  return inputs;
}

std::vector<Value> TrimmedBatch::run(FunctionRef<std::vector<Value>(const Inputs&)> run, const Limits& limits,
                                     const std::shared_ptr<Allocator>& allocator) const {
  std::vector<Value> results(request_.outputs.size());
  size_t bytes = 0;
  for (const RowGroup& group : groups_) {
    std::vector<Value> parts = run(inputs_of(group));
    for (size_t i = 0; i < results.size(); ++i) {
      const RowVerdict::Output& layout = proof_->verdict.outputs[request_.outputs[i]];
      if (!layout.row_axis) {
        results[i] = std::move(parts[i]);
        continue;
      }
      const Tensor& part = parts[i].tensor();
      if (&group == &groups_.front()) {
        Shape shape = part.shape();
        shape[*layout.row_axis] = batch_shape()[0];
        for (const int axis : layout.length_axes) shape[axis] = batch_shape()[1];
        bytes += storage_bytes(part.type(), element_count(shape));
        if (element_count(shape) > limits.max_tensor_elements || std::cmp_greater(bytes, limits.max_live_bytes))
          fail(ErrorCode::LimitExceeded, "output '{}' of shape {} would pass max_tensor_elements or max_live_bytes",
               signature_.outputs()[request_.outputs[i]].name, shape);
        results[i] = allocate_tensor(part.type(), std::move(shape), allocator);
      }
      for (int64_t row = 0; row < std::ssize(group.rows); ++row)
        place_row(part, row, results[i].tensor(), group.rows[row], *layout.row_axis, layout.length_axes);
    }
  }
  return results;
}

}  // namespace whimbrel
