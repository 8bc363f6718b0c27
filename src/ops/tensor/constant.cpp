#include "model/graph/builder.h"
#include "ops/registry.h"

namespace whimbrel {
namespace {

template <class T>
void read_scalar_and_list(Attributes& attributes, const std::string& name, std::vector<ConstantPtr>& values) {
  const auto add = [&](Tensor tensor) { values.push_back(std::make_shared<Constant>(std::move(tensor))); };
  if (const auto scalar = attributes.find<T>(name)) add(Tensor::from<T>({}, {*scalar}));
  if (const auto list = attributes.find<std::vector<T>>(name + "s")) add(Tensor::from({std::ssize(*list)}, *list));
}

std::vector<Edge*> expand_constant(Attributes& attributes, const std::vector<Edge*>& /*inputs*/, Builder& graph) {
  std::vector<ConstantPtr> values;
  for (const char* name : {"value", "sparse_value"}) {
    if (const auto constant = attributes.find<ConstantPtr>(name)) values.push_back(*constant);
  }
  read_scalar_and_list<float>(attributes, "value_float", values);
  read_scalar_and_list<int64_t>(attributes, "value_int", values);
  read_scalar_and_list<std::string>(attributes, "value_string", values);
  if (values.size() != 1) fail(ErrorCode::InvalidModel, "it has {} value attributes, but must have one", values.size());
  return {graph.constant(values.front())};
}

// What shorten_shape_arithmetic makes of a chain of nodes. Element i is values[i] where from[i] is -1, and otherwise
// that element of input from[i].
class PickSizes final : public Operator {
 public:
  explicit PickSizes(Attributes& attributes)
      : from_(attributes.require<Ints>("from")),
        values_(attributes.require<Ints>("values")),
        scalar_(attributes.require<bool>("scalar")) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Int64);
    io.set_shape(0, scalar_ ? Dims() : Dims{static_cast<int64_t>(values_.size())});
  }

  void run(Call& io) const override {
    auto* out = io.output<int64_t>(0);
    for (size_t i = 0; i < values_.size(); ++i) {
      out[i] = from_[i] < 0 ? values_[i] : io.input<int64_t>(static_cast<int>(from_[i]))[values_[i]];
    }
  }

 private:
  Ints from_;
  Ints values_;
  bool scalar_;
};

}  // namespace

void add_constant_ops(Registry& ops) {
  ops.expand("Constant", since(1), expand_constant).inputs(0);
  ops.add<PickSizes>("whimbrel.PickSizes", since(1)).inputs(0, kAnyNumber);
}

}  // namespace whimbrel
