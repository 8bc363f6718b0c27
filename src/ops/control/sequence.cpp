#include <algorithm>

#include "ops/control/pieces.h"
#include "ops/control/scalars.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// Input `index` as a position in a sequence, counted from the end if negative. `past_end` admits the length itself.
ptrdiff_t position_in(const Call& io, int index, size_t size, bool past_end) {
  const auto length = static_cast<int64_t>(size);
  const Shape given = io.has_input(index) ? io.input_ints(index) : Shape{past_end ? length : -1};
  if (given.size() != 1 || given[0] < -length || given[0] >= length + (past_end ? 1 : 0)) {
    fail(ErrorCode::InvalidArgument, "position {} is out of range for a sequence of {} items", given, length);
  }
  return given[0] < 0 ? given[0] + length : given[0];
}

void expect_same_type(const Value& first, const Tensor& item) {
  if (first.tensor().type() == item.type()) return;
  fail(ErrorCode::InvalidArgument, "a sequence of {} cannot hold a tensor of {}", first.tensor().type(), item.type());
}

// An operator whose output is a sequence of the type of its first input.
class MakesSequence : public Operator {
 public:
  explicit MakesSequence(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, {ValueKind::Sequence, io.facts(0).type}); }
};

class SequenceEmpty final : public Operator {
 public:
  explicit SequenceEmpty(Attributes& attributes) : type_(attributes.get("dtype", ElementType::Float32)) {}
  void infer(Inference& io) const override { io.set(0, {ValueKind::Sequence, type_}); }
  void run(Call& io) const override { io.set_output(0, Value::sequence({})); }

 private:
  ElementType type_;
};

class SequenceConstruct final : public MakesSequence {
 public:
  using MakesSequence::MakesSequence;
  void run(Call& io) const override {
    std::vector<Value> items;
    for (int i = 0; i < io.inputs(); ++i) {
      expect_same_type(io.value(0), io.input(i));
      items.push_back(io.value(i));
    }
    io.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceInsert final : public Operator {
 public:
  explicit SequenceInsert(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set(0, {ValueKind::Sequence, io.type(1)});
    const ElementType held = io.facts(0).type;
    if (held != ElementType::Undefined && held != io.type(1)) {
      fail(ErrorCode::InvalidModel, "a sequence of {} cannot hold a tensor of {}", held, io.type(1));
    }
  }

  void run(Call& io) const override {
    std::vector<Value> items = io.take(0).take_items();
    if (!items.empty()) expect_same_type(items.front(), io.input(1));
    items.insert(items.begin() + position_in(io, 2, items.size(), true), io.input(1));
    io.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceErase final : public MakesSequence {
 public:
  using MakesSequence::MakesSequence;
  void run(Call& io) const override {
    std::vector<Value> items = io.take(0).take_items();
    items.erase(items.begin() + position_in(io, 1, items.size(), false));
    io.set_output(0, Value::sequence(std::move(items)));
  }
};

class SequenceAt final : public Operator {
 public:
  explicit SequenceAt(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override {
    if (io.facts(0).type != ElementType::Undefined) io.set_type(0, io.facts(0).type);
  }
  void run(Call& io) const override {
    const std::vector<Value>& items = io.value(0).items();
    io.set_output(0, items[position_in(io, 1, items.size(), false)]);
  }
};

class SequenceLength final : public Operator {
 public:
  explicit SequenceLength(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, {ValueKind::Tensor, ElementType::Int64, Dims()}); }
  void run(Call& io) const override {
    io.set_output(0, one_element(io, static_cast<int64_t>(io.value(0).items().size())));
  }
};

class SplitToSequence final : public MakesSequence {
 public:
  explicit SplitToSequence(Attributes& attributes)
      : MakesSequence(attributes),
        axis_(attributes.get<int64_t>("axis", 0)),
        keep_axis_(attributes.get("keepdims", true)) {}

  void run(Call& io) const override {
    const Tensor& whole = io.input(0);
    const int axis = attribute_axis(axis_, whole.rank());
    std::vector<Value> items;
    int64_t start = 0;
    for (const int64_t length : lengths(io, whole.shape()[axis])) {
      items.emplace_back(keep_axis_ || io.has_input(1) ? cut(io, whole, axis, start, length)
                                                       : pick(io, whole, axis, start));
      start += length;
    }
    io.set_output(0, Value::sequence(std::move(items)));
  }

 private:
  static Shape lengths(const Call& io, int64_t total) {
    Shape given = io.has_input(1) ? io.input_ints(1) : Shape{1};
    if (io.has_input(1) && io.input(1).rank() > 0) {
      Dim sum = 0;
      for (const int64_t length : given) sum = sum + length;
      if (sum == total && std::all_of(given.begin(), given.end(), [](int64_t n) { return n >= 0; })) return given;
    } else if (given[0] > 0) {
      // An empty tensor may have a very long axis, and each item takes memory.
      io.compute().scratch<Value>(total / given[0]);
      Shape equal(total / given[0], given[0]);
      if (total % given[0] != 0) equal.push_back(total % given[0]);
      return equal;
    }
    fail(ErrorCode::InvalidArgument, "an axis of size {} cannot be split by {}", total, given);
  }

  int64_t axis_;
  bool keep_axis_;
};

class ConcatFromSequence final : public Operator {
 public:
  explicit ConcatFromSequence(Attributes& attributes)
      : axis_(attributes.require<int64_t>("axis")), new_axis_(attributes.get("new_axis", false)) {}

  void infer(Inference& io) const override { io.set_type(0, io.facts(0).type); }

  void run(Call& io) const override {
    const std::vector<Value>& items = io.value(0).items();
    if (items.empty()) fail(ErrorCode::InvalidArgument, "the sequence is empty");
    const int axis = attribute_axis(axis_, items.front().tensor().rank() + (new_axis_ ? 1 : 0));
    io.set_output(0, new_axis_ ? stack(io, items, axis) : concatenate(io, items, axis));
  }

 private:
  int64_t axis_;
  bool new_axis_;
};

class Optional final : public Operator {
 public:
  explicit Optional(Attributes& attributes) : type_(attributes.get<TypeAttribute>("type", {})) {}
  void infer(Inference& io) const override { io.set(0, io.has_input(0) ? io.facts(0) : Facts{type_.kind, type_.type}); }
  void run(Call& io) const override { io.set_output(0, io.has_input(0) ? io.take(0) : Value()); }

 private:
  TypeAttribute type_;
};

class OptionalHasElement final : public Operator {
 public:
  explicit OptionalHasElement(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, {ValueKind::Tensor, ElementType::Bool, Dims()}); }
  void run(Call& io) const override {
    io.set_output(0, one_element(io, io.has_input(0) && io.value(0).kind() != ValueKind::None));
  }
};

class OptionalGetElement final : public Operator {
 public:
  explicit OptionalGetElement(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, io.facts(0)); }
  void run(Call& io) const override {
    if (io.value(0).kind() == ValueKind::None) fail(ErrorCode::InvalidArgument, "the optional is empty");
    io.set_output(0, io.take(0));
  }
};

}  // namespace

void add_sequence_ops(Registry& ops) {
  ops.add<SequenceEmpty>("SequenceEmpty", since(11)).inputs(0).dynamic();
  ops.add<SequenceConstruct>("SequenceConstruct", since(11)).inputs(1, kAnyNumber).dynamic();
  ops.add<SequenceInsert>("SequenceInsert", since(11)).inputs(2, 3).dynamic();
  ops.add<SequenceErase>("SequenceErase", since(11)).inputs(1, 2).dynamic();
  ops.add<SequenceAt>("SequenceAt", since(11)).inputs(2).dynamic();
  ops.add<SequenceLength>("SequenceLength", since(11)).dynamic();
  ops.add<SplitToSequence>("SplitToSequence", since(11)).inputs(1, 2).dynamic();
  ops.add<ConcatFromSequence>("ConcatFromSequence", since(11)).dynamic();
  ops.add<Optional>("Optional", since(15)).inputs(0, 1).dynamic();
  ops.add<OptionalHasElement>("OptionalHasElement", since(15)).inputs(0, 1).dynamic();
  ops.add<OptionalGetElement>("OptionalGetElement", since(15)).dynamic();
}

}  // namespace whimbrel
