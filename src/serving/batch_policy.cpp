#include "serving/batch_policy.h"

#include <algorithm>
#include <set>

#include "cpu/convert/convert.h"
#include "session/loading/session_outline.h"

namespace whimbrel {
namespace {

using Finding = RowVerdict::Finding;

bool is_right(const RowVerdict& verdict) { return verdict.finding == Finding::Right; }

bool covers(const RowVerdict& verdict, int64_t length) {
  return length >= verdict.shortest && length <= verdict.longest;
}

RowQuestion question_about(const std::vector<ValueInfo>& inputs, const std::map<std::string, double>& pad_values) {
  RowQuestion question = padding_question(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto value = pad_values.find(inputs[i].name); value != pad_values.end())
      question.inputs[i].pad_value = value->second;
  }
  return question;
}

// The value after conversion to the input's element type.
double stored(double value, ElementType type) {
  Tensor element(type, {});
  cpu::convert_serially(&value, ElementType::Float64, element.raw_data(), type, 1);
  cpu::convert_serially(element.raw_data(), type, &value, ElementType::Float64, 1);
  return value;
}

}  // namespace

BatchPolicy::BatchPolicy(const Session& session, const TensorBatcherOptions& options)
    : padded_(question_about(session.inputs(), options.pad_values)) {
  for (const ValueInfo& input : session.inputs()) names_.push_back(input.name);
  for (const auto& pad : options.pad_values) {
    if (std::ranges::find(names_, pad.first) != names_.end()) continue;
    fail(ErrorCode::InvalidArgument, "pad_values names '{}', which is no input of the model", pad.first);
  }
  const detail::SessionOutline outline(session);
  any_shapes_ = one_length_ = padding_ = outline.analyse_rows({std::vector<RowQuestion::Input>(names_.size())});
  const bool has_length = std::ranges::any_of(padded_.inputs, [](auto& input) { return !input.length_axes.empty(); });
  if (has_length) {
    one_length_ = padding_ = outline.analyse_rows(padded_);
    if (!is_right(padding_)) one_length_ = outline.analyse_rows({padded_.inputs});
  } else if (is_right(padding_)) {
    padding_ = {.reason = "no input has a free second axis"};
  }
  const BatchMode asked = options.pad_values.empty() ? options.at_least : BatchMode::Pad;
  decide(has_length ? asked : std::min(asked, BatchMode::Stack));
}

void BatchPolicy::decide(BatchMode asked) {
  const RowVerdict& stacking = is_right(any_shapes_) ? any_shapes_ : one_length_;
  const BatchMode proven = is_right(padding_)   ? BatchMode::Pad
                           : is_right(stacking) ? BatchMode::Stack
                                                : BatchMode::Apart;
  const RowVerdict& deciding = proven == BatchMode::Apart ? stacking : padding_;
  if (stacking.finding == Finding::SharesRange) asked = BatchMode::Apart;
  if (asked >= BatchMode::Stack && stacking.finding == Finding::Wrong)
    fail(ErrorCode::InvalidArgument, "requests cannot be stacked, because {}", stacking.reason);
  if (asked == BatchMode::Pad && padding_.finding == Finding::Wrong)
    fail(ErrorCode::InvalidArgument, "requests cannot be padded, because {}", padding_.reason);
  decision_ = {std::max(asked, proven), asked <= proven, deciding.node, deciding.reason};
}

const RowVerdict* BatchPolicy::padding() const { return is_right(padding_) ? &padding_ : nullptr; }

bool BatchPolicy::is_masked_soundly(const TensorRequest& request) const {
  for (const int index : padding_.masks) {
    const Tensor& mask = request.inputs[index].second.tensor();
    std::vector<double> values(mask.size());
    cpu::convert_serially(mask.raw_data(), mask.type(), values.data(), ElementType::Float64, mask.size());
    const double hidden = stored(input(index).pad_value.value_or(0), mask.type());
    // A mask with two lengths has a row of keys for each query.
    const bool is_square = input(index).length_axes.size() > 1;
    const int64_t stride = padding_.masks_differ_by_query ? 1 : is_square ? request.length : mask.size() / request.rows;
    for (int64_t i = 0; i < mask.size(); i += stride) {
      if (values[i] == hidden) return false;
    }
  }
  return true;
}

TensorRequest BatchPolicy::classify(Inputs inputs) const {
  TensorRequest request{std::move(inputs)};
  if (request.inputs.size() != names_.size() || names_.empty()) return request;
  std::map<std::string_view, const Value*> given;
  for (const auto& [name, value] : request.inputs) given.emplace(name, &value);

  Inputs ordered;
  std::set<int64_t> rows;
  std::set<int64_t> lengths;
  std::string all_lengths;
  for (size_t index = 0; index < names_.size(); ++index) {
    const auto entry = given.find(names_[index]);
    if (entry == given.end() || entry->second->kind() != ValueKind::Tensor) return request;
    const Tensor& tensor = ordered.emplace_back(names_[index], *entry->second).second.tensor();
    const std::vector<int>& length_axes = input(index).length_axes;
    if (tensor.rank() <= (length_axes.empty() ? 0 : length_axes.back()) || bit_width(tensor.type()) < 8) return request;
    Shape shape = tensor.shape();
    rows.insert(std::exchange(shape[0], 0));
    for (const int axis : length_axes) {
      all_lengths += fmt::format(" {}", shape[axis]);
      lengths.insert(std::exchange(shape[axis], 0));
    }
    request.family += fmt::format("{}{}", tensor.type(), shape);
  }
  if (rows.size() > 1 || rows.contains(0)) return request;

  request.inputs = std::move(ordered);
  request.rows = *rows.begin();
  request.length = lengths.empty() ? 1 : *lengths.rbegin();
  const bool has_one_length = lengths.size() == 1 && request.length > 0;
  if (!has_one_length) request.family += all_lengths;
  if (is_right(any_shapes_)) {
    request.stacking = &any_shapes_;
  } else if (has_one_length && is_right(one_length_) && covers(one_length_, request.length)) {
    request.stacking = &one_length_;
  }
  if (request.stacking != nullptr || !decision_.is_proven) request.mode = BatchMode::Stack;
  if (decision_.mode == BatchMode::Pad && has_one_length && covers(padding_, request.length) &&
      is_masked_soundly(request))
    request.mode = BatchMode::Pad;
  return request;
}

}  // namespace whimbrel
