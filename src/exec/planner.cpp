#include "exec/planner.h"

#include <algorithm>
#include <unordered_map>

#include "base/mix.h"
#include "exec/planned_subgraph.h"

namespace whimbrel {
namespace {

class Planner final : private Preparation {
 public:
  // `stream` tells this graph's random nodes from those of the others.
  Planner(Graph& graph, const PlanOptions& options, uint64_t stream, bool host_only = false)
      : graph_(graph), options_(options), stream_(stream), host_only_(host_only) {}

  std::unique_ptr<Plan> plan() {
    for (const Edge* input : graph_.inputs()) plan_->inputs.push_back(define(input));
    plan_->steps.reserve(graph_.nodes().size());
    for (Node& node : graph_.nodes()) add_step(node);
    for (const Edge* output : graph_.outputs()) plan_->outputs.push_back(read(output));
    return std::move(plan_);
  }

 private:
  ValueId define(const Edge* edge) { return edge == nullptr ? kNoValue : ids_[edge] = plan_->variables++; }

  ValueId add_constant(Tensor tensor) {
    plan_->constants.emplace_back(std::move(tensor));
    return constant_id(plan_->constants.size() - 1);
  }

  ValueId read(const Edge* edge) {
    if (edge == nullptr) return kNoValue;
    if (const auto known = ids_.find(edge); known != ids_.end()) return known->second;
    if (!edge->constant) fail(ErrorCode::Internal, "'{}' is read before it is made", edge->name);
    return ids_[edge] = add_constant(edge->constant->tensor());
  }

  // A tensor with a weight's type and shape, whose elements nothing reads.
  ValueId stand_in(const Constant& constant) {
    static constexpr std::max_align_t kNothing{};
    return add_constant(Tensor::view(constant.type(), constant.shape(), &kNothing));
  }

  void add_step(Node& node) {
    check_load_stop(options_.stop);
    node_ = &node;
    step_ = &plan_->steps.emplace_back();
    step_->entry = options_.operators.find(node);
    step_->op_name = node.op.substr(node.op.starts_with(kCustomPrefix) ? kCustomPrefix.size() : 0);
    step_->origins = node.origins;
    step_->captures = node.captures;
    // By the file's order and names, so that a seed gives the same numbers whichever passes ran.
    step_->random_stream = mix(mix(stream_, node.origins.front()->index), node.origins.front()->name) & ~kOwnSeed;
    if (node.find("seed") != nullptr) step_->random_stream |= kOwnSeed;
    if (node.find(kKeepsDenormals) != nullptr) step_->denormals = Denormals::Keep;
    if (options_.flushes_denormals) step_->denormals = Denormals::Flush;
    branches_.clear();
    released_.assign(node.inputs().size(), false);
    if (step_->entry == nullptr || !node.refusal.empty()) {
      step_->unsupported.emplace_back(describe_operator(node), node.label());
      for (const Attribute& attribute : node.attributes) subgraph(attribute.name);
    } else {
      make_step_operator();
      step_->cache_updates = node.op == "If" ? cache_updates_of_branches(branches_, node.explicit_inputs())
                                             : step_->entry->cache_outputs_and_inputs;
    }

    for (size_t i = 0; i < node.inputs().size(); ++i) {
      Edge* edge = node.inputs()[i];
      step_->inputs.push_back(released_[i] ? stand_in(*edge->constant) : read(edge));
      graph_.set_input(node, i, nullptr);
      if (edge != nullptr && edge->readers() == 0) edge->constant.reset();
    }
    for (const Edge* output : node.outputs()) step_->outputs.push_back(define(output));
    node.attributes.clear();
  }

  void make_step_operator() {
    try {
      std::unique_ptr<Operator> op = make_operator(*step_->entry, *node_);
      if (options_.placer == nullptr) {
        op->prepare(*this);
      } else {
        place(op);
      }
      step_->op = std::move(op);
    } catch (const Error& cause) {
      if (cause.code() != ErrorCode::UnsupportedOperator) fail(cause.code(), "{}: {}", node_->label(), cause.what());
      node_->refusal = cause.what();
      step_->unsupported.emplace_back(describe_operator(*node_), node_->label());
    }
  }

  void place(std::unique_ptr<Operator>& op) {
    step_->placement = options_.placer->place(*node_, *step_->entry, op, *this, host_only_);
    if (!has_host_subgraphs()) return;
    for (int i = node_->explicit_inputs(); i < node_->inputs().size(); ++i) step_->placement.host_inputs.push_back(i);
  }

  // Other owners may run their subgraphs on several threads, which a device's run is not for.
  bool has_host_subgraphs() const {
    return host_only_ || (node_->op != "If" && node_->op != "Loop" && node_->op != "Scan");
  }

  Constant* constant(int index) const override {
    const Edge* edge = node_->input(index);
    return edge == nullptr ? nullptr : edge->constant.get();
  }

  void release(int index) override { released_[index] = true; }
  const Facts& facts(int index) const override { return node_->input(index)->facts; }
  const Compute& compute() const override { return options_.compute; }
  bool low_memory() const override { return options_.low_memory; }

  Precision precision() const override {
    const auto is_named = [&](const auto& origin) {
      return std::ranges::count(options_.float_nodes, origin->key()) > 0;
    };
    const bool shows_rounding = node_->find(kKeepsExact) != nullptr || node_->find(kKeepsDenormals) != nullptr;
    return shows_rounding || std::ranges::any_of(node_->origins, is_named) ? Precision::Float32 : options_.precision;
  }

  void report_precision(Precision arithmetic, ElementType weights) override {
    step_->precision = arithmetic;
    if (options_.precisions != nullptr)
      options_.precisions->push_back({node_->origins.front()->key(), arithmetic, weights});
  }

  std::shared_ptr<const Subgraph> subgraph(std::string_view attribute) override {
    const GraphPtr* graph = node_->attribute<GraphPtr>(attribute);
    if (graph == nullptr) return nullptr;
    std::unique_ptr<Plan> plan =
        Planner(**graph, options_, mix(step_->random_stream, attribute), has_host_subgraphs()).plan();
    plan->owner_index = node_->origins.front()->index;
    plan->owner_attribute = attribute;
    for (const Step& step : plan->steps) {
      step_->unsupported.insert(step_->unsupported.end(), step.unsupported.begin(), step.unsupported.end());
    }
    return branches_.emplace_back(planned_subgraph(std::move(plan), **graph, node_->op == "If"));
  }

  Graph& graph_;
  const PlanOptions& options_;
  const uint64_t stream_;
  const bool host_only_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();
  std::unordered_map<const Edge*, ValueId> ids_;
  // The node at hand.
  Node* node_ = nullptr;
  Step* step_ = nullptr;
  std::vector<bool> released_;
  std::vector<std::shared_ptr<const Subgraph>> branches_;
};

}  // namespace

std::unique_ptr<Plan> make_plan(Graph& graph, const PlanOptions& options) {
  std::unique_ptr<Plan> plan = Planner(graph, options, 0).plan();
  if (options.placer != nullptr) options.placer->finish();
  return plan;
}

std::string describe_operator(const Node& node) {
  if (node.refusal.empty()) return fmt::format("{} (opset {})", node.op, node.opset);
  return fmt::format("{} ({})", node.origins.front()->op, node.refusal);
}

}  // namespace whimbrel
