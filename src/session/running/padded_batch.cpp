#include "session/running/padded_batch.h"

#include <algorithm>
#include <numeric>

#include "cpu/convert/convert.h"

namespace whimbrel {
namespace {

// A smaller mask is not worth a look.
constexpr int64_t kLeastPositions = 9;

bool is_plain_tensor(const Value* value) {
  return value != nullptr && value->kind() == ValueKind::Tensor && value->tensor().size() > 0 &&
         bit_width(value->tensor().type()) >= 8;
}

// It spares the proof a model that is never given padding.
bool looks_padded(const RunRequest& request, const std::vector<ValueInfo>& inputs, PaddingSide side,
                  FunctionRef<bool(std::span<const int64_t>, int64_t)> worth_it) {
  const auto is_long_matrix = [](const Value* value) {
    return value->tensor().rank() == 2 && value->tensor().size() >= kLeastPositions;
  };
  const std::span given = std::span(request.inputs).first(inputs.size());
  if (!std::ranges::all_of(given, is_plain_tensor) || std::ranges::none_of(given, is_long_matrix)) return false;
  return std::ranges::any_of(possible_masks(inputs), [&](size_t index) {
    const Tensor& mask = given[index]->tensor();
    return mask.rank() == 2 && worth_it(unmasked_lengths(mask, side, false), mask.shape()[1]);
  });
}

// Whether all inputs have the mask's rows and length, and the proof holds for that length.
bool fits(const RunRequest& request, const PaddingProof& proof, const Shape& batch) {
  for (size_t index = 0; index < proof.question.inputs.size(); ++index) {
    const Shape& shape = request.inputs[index]->tensor().shape();
    const auto is_length = [&](int axis) { return axis < std::ssize(shape) && shape[axis] == batch[1]; };
    if (shape.empty() || shape[0] != batch[0] ||
        !std::ranges::all_of(proof.question.inputs[index].length_axes, is_length))
      return false;
  }
  return batch[1] >= proof.verdict.shortest && batch[1] <= proof.verdict.longest;
}

// Gathering a product's rows and spreading its results takes about this share of the product's time.
bool repays_gathering(std::span<const int64_t> lengths, int64_t padded_length) {
  constexpr double kCopyingShare = 0.15;
  return static_cast<double>(std::reduce(lengths.begin(), lengths.end())) <=
         (1 - kCopyingShare) * static_cast<double>(std::ssize(lengths) * padded_length);
}

std::string describe_side(LoadedModel& model, PaddingSide side) {
  const std::shared_ptr<const PaddingProof> proof = model.padding_proof(side, nullptr);
  const PackedRows packed = side == PaddingSide::Right ? model.packed_rows() : PackedRows::Never;
  if (!proof->mask && packed == PackedRows::Never) return "computed, because " + proof->verdict.reason;
  if (proof->mask && !proof->is_weightless())
    return fmt::format("skipped only with skip_padding, because the mask lowers a score by just {}",
                       proof->verdict.least_penalty);
  for (size_t i = 0; packed != PackedRows::Always && i < proof->verdict.outputs.size(); ++i) {
    const std::string& name = model.description()->signature.outputs()[i].name;
    const size_t length_axes = proof->verdict.outputs[i].length_axes.size();
    if (length_axes > 1) return fmt::format("computed, because output '{}' has the length twice", name);
    if (length_axes > 0)
      return fmt::format("skipped only with skip_padding, because output '{}' has the padded positions", name);
  }
  return proof->mask || packed == PackedRows::Always ? "skipped" : "skipped only with skip_padding";
}

}  // namespace

std::vector<int64_t> unmasked_lengths(const Tensor& mask, PaddingSide side, bool must_be_solid) {
  const int64_t length = mask.shape()[1];
  std::vector<int64_t> lengths;
  std::vector<uint8_t> flags(length);
  for (int64_t row = 0; row < mask.shape()[0]; ++row) {
    const char* start = static_cast<const char*>(mask.raw_data()) + row * length * element_size(mask.type());
    cpu::convert_serially(start, mask.type(), flags.data(), ElementType::Bool, length);
    if (side == PaddingSide::Left) std::ranges::reverse(flags);
    int64_t own = length;
    while (own > 0 && flags[own - 1] == 0) --own;
    const bool has_gap = flags[0] == 0 || (must_be_solid && std::count(flags.begin(), flags.begin() + own, 0) > 0);
    lengths.push_back(has_gap ? length : own);
  }
  return lengths;
}

std::optional<PaddedBatch> find_padding(LoadedModel& model, const RunRequest& request, PaddingSide side,
                                        PaddingConsent consent,
                                        FunctionRef<bool(std::span<const int64_t>, int64_t)> worth_it,
                                        const StopSource* stop) {
  const Signature& signature = model.description()->signature;
  if (!request.graph.exposed.empty() || !looks_padded(request, signature.inputs(), side, worth_it)) return std::nullopt;
  std::shared_ptr<const PaddingProof> proof = model.padding_proof(side, stop);
  if (!proof->mask) return std::nullopt;
  const Tensor& mask = request.inputs[*proof->mask]->tensor();
  if (mask.rank() != 2 || !fits(request, *proof, mask.shape())) return std::nullopt;
  const int64_t length = mask.shape()[1];
  const bool has_lengths =
      std::ssize(consent.row_lengths) == mask.shape()[0] && std::ranges::max(consent.row_lengths) == length;
  bool needs_consent = !proof->is_weightless();
  for (const int output : request.outputs) {
    const size_t length_axes = proof->verdict.outputs[output].length_axes.size();
    if (length_axes > 1 || (length_axes > 0 && !proof->verdict.outputs[output].row_axis)) return std::nullopt;
    needs_consent |= length_axes > 0;
  }
  if (needs_consent && !consent.skip_padding && !has_lengths) return std::nullopt;

  // A causal query on the left sees only what comes before it, so there every mask differs between queries.
  const bool must_be_solid = proof->verdict.masks_differ_by_query || side == PaddingSide::Left;
  std::vector<int64_t> lengths = unmasked_lengths(mask, side, must_be_solid);
  for (size_t row = 0; row < lengths.size(); ++row) {
    const int64_t least =
        std::max(proof->verdict.shortest, needs_consent && !consent.skip_padding ? consent.row_lengths[row] : 0);
    if (lengths[row] < least) lengths[row] = must_be_solid ? length : least;
  }
  if (!worth_it(lengths, length)) return std::nullopt;
  return PaddedBatch{std::move(proof), length, std::move(lengths)};
}

std::optional<LeftPadding> find_left_padding(LoadedModel& model, const RunRequest& request, bool skip_padding,
                                             const StopSource* stop) {
  std::optional<PaddedBatch> batch =
      find_padding(model, request, PaddingSide::Left, {skip_padding, {}}, &repays_gathering, stop);
  if (!batch) return std::nullopt;
  return LeftPadding{batch->length, std::move(batch->lengths), {batch->proof, &batch->proof->verdict.free_nodes}};
}

// A model that reads its last position is meant for padding on the left.
std::string describe_padding(LoadedModel& model) {
  std::string right = describe_side(model, PaddingSide::Right);
  if (!right.starts_with("computed")) return right;
  const std::string left = describe_side(model, PaddingSide::Left);
  return left.starts_with("computed") ? right : fmt::format("on the left {}; on the right {}", left, right);
}

}  // namespace whimbrel
