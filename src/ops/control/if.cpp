#include <array>

#include "ops/control/scalars.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

constexpr std::array<std::string_view, 2> kBranches{"else_branch", "then_branch"};

// What holds whichever branch runs. They may differ even in rank.
Facts common_facts(const Facts& a, const Facts& b) {
  if (a.kind != b.kind || a.type != b.type) return {};
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return a.without_shape();
  Facts both = a;
  for (size_t axis = 0; axis < a.shape->size(); ++axis) {
    if ((*a.shape)[axis] != (*b.shape)[axis]) (*both.shape)[axis] = Dim::unknown();
  }
  return both;
}

class If final : public Operator {
 public:
  explicit If(Attributes& attributes) {
    for (const std::string_view name : kBranches) {
      const auto branch = attributes.require_graph(name);
      if (branch.inputs != 0 || branch.outputs != attributes.outputs()) {
        fail(ErrorCode::InvalidModel, "'{}' has {} inputs and {} outputs, but must have 0 and {}", name, branch.inputs,
             branch.outputs, attributes.outputs());
      }
    }
  }

  void infer(Inference& io) const override {
    const std::vector<Facts> otherwise = io.subgraph(kBranches[0], {});
    const std::vector<Facts> then = io.subgraph(kBranches[1], {});
    for (int i = 0; i < io.outputs(); ++i) io.set(i, common_facts(then[i], otherwise[i]));
  }

  void prepare(Preparation& load) override { branches_ = {load.subgraph(kBranches[0]), load.subgraph(kBranches[1])}; }

  void run(Call& io) const override {
    std::vector<Value> results(io.outputs());
    branches_[only_element<bool>(io.value(0), "the condition") ? 1 : 0]->run(io, {}, results);
    for (int i = 0; i < io.outputs(); ++i) io.set_output(i, std::move(results[i]));
  }

 private:
  std::array<std::shared_ptr<const Subgraph>, 2> branches_;
};

}  // namespace

void add_if_ops(Registry& ops) { ops.add<If>("If", since(1)).dynamic(); }

}  // namespace whimbrel
