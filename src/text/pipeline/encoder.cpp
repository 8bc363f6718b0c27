#include "text/pipeline/encoder.h"

#include <algorithm>
#include <numeric>

#include "text/json_file.h"

namespace whimbrel::text {
namespace {

// Decoders that serve as embedders are exported with their caches, which are given empty.
bool is_cache(const ValueInfo& input) {
  return input.name.starts_with("past_key_values") && input.shape && input.shape->size() == 4 &&
         (*input.shape)[1].size > 0 && (*input.shape)[3].size > 0;
}

bool has_input(const std::vector<ValueInfo>& inputs, std::string_view name) {
  return std::any_of(inputs.begin(), inputs.end(), [&](const ValueInfo& input) { return input.name == name; });
}

const std::vector<ValueInfo>& checked(const std::vector<ValueInfo>& inputs) {
  if (!has_input(inputs, "input_ids"))
    invalid("the model has no input 'input_ids', so it takes no text; serve its file for tensors");
  for (const ValueInfo& input : inputs) {
    const std::string& name = input.name;
    const bool is_known =
        name == "input_ids" || name == "attention_mask" || name == "token_type_ids" || name == "position_ids";
    const bool is_integer = input.element_type == ElementType::Int64 || input.element_type == ElementType::Int32;
    if (!(is_known && is_integer) && !is_cache(input)) {
      invalid(
          "the model's input '{}' is {}, which no tokenizer gives; export its encoder alone, for feature extraction",
          name, describe_type(input));
    }
  }
  return inputs;
}

int64_t fixed_length_of(const std::vector<ValueInfo>& inputs) {
  const ValueInfo& ids =
      *std::find_if(inputs.begin(), inputs.end(), [](auto& input) { return input.name == "input_ids"; });
  const int64_t length = ids.shape && ids.shape->size() == 2 ? std::max<int64_t>((*ids.shape)[1].size, 0) : 0;
  if (length > 0 && !has_input(inputs, "attention_mask"))
    invalid("the model takes only {} tokens, and has no attention_mask", length);
  return length;
}

// A model with a mask is meant to be padded, so it is unless its graph proves that wrong.
detail::TensorBatching batching_for(const Session& session, const Encoder::Execute& execute) {
  try {
    if (has_input(session.inputs(), "attention_mask"))
      return {session, {.execute = execute, .at_least = BatchMode::Pad}};
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidArgument) throw;
  }
  return {session, {.execute = execute}};
}

}  // namespace

Encoder::Encoder(const Session& session, int64_t first_position, Execute execute)
    : declared_(checked(session.inputs())),
      first_position_(first_position),
      fixed_length_(fixed_length_of(declared_)),
      batching_(batching_for(session, execute)) {}

Inputs Encoder::feed(const std::vector<Token>& tokens) const {
  Inputs inputs;
  for (const ValueInfo& input : declared_) {
    if (is_cache(input)) {
      inputs.emplace_back(input.name,
                          Tensor(input.element_type, {1, (*input.shape)[1].size, 0, (*input.shape)[3].size}));
      continue;
    }
    Tensor row(input.element_type, {1, std::max<int64_t>(fixed_length_, std::ssize(tokens))});
    const auto fill = [&](auto value_at) {
      for (int32_t i = 0; i < std::ssize(tokens); ++i) {
        const auto value = static_cast<int32_t>(value_at(i));
        row.type() == ElementType::Int64 ? row.data<int64_t>()[i] = value : row.data<int32_t>()[i] = value;
      }
    };
    if (input.name == "input_ids") fill([&](int32_t i) { return tokens[i].id; });
    if (input.name == "token_type_ids") fill([&](int32_t i) { return tokens[i].type; });
    if (input.name == "position_ids") fill([&](int32_t i) { return first_position_ + i; });
    if (input.name == "attention_mask") fill([](int32_t) { return 1; });
    inputs.emplace_back(input.name, std::move(row));
  }
  return inputs;
}

// The engine computes no padding where the graph lets it, but the tensors at the model's edge still hold it. So inputs
// go by length, and a run ends before half of it is padding.
std::vector<detail::Outcome> Encoder::run(std::span<const std::vector<Token>* const> inputs,
                                          const std::stop_token& stop) const {
  std::vector<size_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return inputs[a]->size() > inputs[b]->size(); });

  std::vector<detail::Outcome> outcomes(inputs.size());
  std::vector<detail::Payload> group;
  size_t done = 0;
  size_t tokens = 0;
  const auto run_group = [&] {
    for (detail::Outcome& outcome : batching_(std::exchange(group, {}), stop))
      outcomes[order[done++]] = std::move(outcome);
    tokens = 0;
  };
  for (const size_t place : order) {
    detail::BatchItem item = batching_.item(feed(*inputs[place]), {});
    const bool runs_alone = item.group.empty();
    const size_t length = inputs[place]->size();
    if (!group.empty() && (runs_alone || (group.size() + 1) * inputs[order[done]]->size() > 2 * (tokens + length)))
      run_group();
    group.push_back(std::move(item.payload));
    tokens += length;
    if (runs_alone) run_group();
  }
  if (!group.empty()) run_group();
  return outcomes;
}

}  // namespace whimbrel::text
