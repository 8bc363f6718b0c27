#include "passes/analysis/evaluate.h"

#include <algorithm>

#include "base/memory/arena.h"
#include "ops/characters.h"

namespace whimbrel {
namespace {

// A result may be a few times its inputs, as when a weight is dequantized, plus room for masks and position tables.
constexpr int64_t kGrowth = 4;
constexpr int64_t kHeadroom = int64_t{4} << 20;
// What all results together may add to the model.
constexpr int64_t kBudget = int64_t{256} << 20;
// The arena's limit, as a multiple of what the result may take.
constexpr int64_t kWorkingRoom = 2;

class LoadContext final : public RunContext {
 public:
  using RunContext::RunContext;
  uint64_t next_seed(uint64_t /*stream*/) override { fail(ErrorCode::Internal, "a random operator ran at load"); }
};

}  // namespace

Evaluator::Evaluator(const Limits& limits) : limits_(limits), budget_(std::min(kBudget, limits.max_live_bytes)) {}

std::vector<Tensor> Evaluator::evaluate(const Node& node, const Operator& op, const OperatorEntry& entry,
                                        const std::vector<Tensor>& inputs) {
  std::vector<Value> values(inputs.begin(), inputs.end());
  values.resize(inputs.size() + node.outputs().size());
  std::vector<Port> ports;
  int64_t input_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ports.push_back({inputs[i].type() == ElementType::Undefined ? nullptr : &values[i], false});
    input_bytes += static_cast<int64_t>(inputs[i].byte_size());
  }
  for (const Edge* output : node.outputs())
    ports.push_back({output == nullptr ? nullptr : &values[ports.size()], true});

  // A result that takes its inputs' place costs nothing, and half-precision weights are always widened.
  int64_t free_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto bytes = static_cast<int64_t>(inputs[i].byte_size());
    if (is_half(inputs[i].type()) && node.op == "Cast") {
      free_bytes += 2 * bytes;
    } else if (node.input(i) != nullptr && (node.input(i)->readers() == 1 || node.op == "Transpose" || entry.is_view)) {
      free_bytes += bytes;
    }
  }
  const int64_t allowed = std::min(free_bytes + budget_, kHeadroom + kGrowth * input_bytes);
  const auto arena =
      std::make_shared<Arena>(page_allocator(), std::min(allowed * kWorkingRoom, limits_.max_live_bytes));
  LoadContext context(Compute(1, arena, nullptr), limits_, page_allocator());
  const Call::Site site{.inputs = std::span(ports).first(inputs.size()),
                        .outputs = std::span(ports).subspan(inputs.size())};
  std::vector<Facts> inferred(node.outputs().size());
  try {
    Call(context, site, inferred).execute(op, !entry.is_dynamic);
  } catch (const Error&) {
    return {};
  }

  std::vector<Tensor> results;
  int64_t output_bytes = 0;
  for (const Port& port : site.outputs) {
    if (port.value != nullptr && port.value->kind() != ValueKind::Tensor) return {};
    Tensor result = port.value == nullptr ? Tensor() : port.value->tensor();
    output_bytes += static_cast<int64_t>(result.byte_size() + characters_in(result));
    results.push_back(Arena::holds(result) ? result.clone() : std::move(result));
  }
  if (output_bytes > allowed) return {};
  budget_ -= std::max<int64_t>(0, output_bytes - free_bytes);
  return results;
}

}  // namespace whimbrel
