// Operators that change or report a shape, and move no elements.
#include "ops/tensor/reshape.h"

#include <algorithm>
#include <random>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

Dims list_attribute(Attributes& attributes, std::string_view name) {
  const Ints list = attributes.get(name, Ints());
  return {list.begin(), list.end()};
}

class Identity final : public Operator {
 public:
  explicit Identity(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, io.facts(0)); }
  void run(Call& io) const override { io.set_output(0, io.take(0)); }
};

class Reshape final : public ViewOperator {
 public:
  explicit Reshape(Attributes& attributes)
      : allow_zero_(attributes.get("allowzero", false)), is_shape_returned_(attributes.get(kShapeIsReturned, false)) {
    if (attributes.opset() < 5) fixed_ = list_attribute(attributes, "shape");
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims target = io.has_input(1) ? sizes_input(io, 1) : fixed_;
    const std::optional<Dims> input = io.facts(0).shape;
    const auto refuse = [&](const char* why) {
      fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}: {}", input.value_or(Dims()), target, why);
    };
    Dims shape = target;
    Dim* free = nullptr;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == -1) {
        if (free != nullptr) refuse("only one size may be -1");
        free = &shape[axis];
        *free = 1;
      } else if (shape[axis] == 0 && !allow_zero_) {
        if (input && axis >= input->size()) refuse("a 0 has no size to copy");
        shape[axis] = input ? (*input)[axis] : Dim::unknown();
      } else {
        shape[axis] = checked_size(shape[axis]);
        if (!allow_zero_ && may_copy(target[axis], axis, input)) shape[axis] = Dim::unknown();
      }
    }
    const Dim count = input ? product(*input) : Dim::unknown();
    if (free != nullptr && product(shape) == 0) {
      // As in ONNX Runtime, -1 is inferred from the nonzero sizes, so that an empty batch can be reshaped.
      const Dim filled = input ? product(without_zeros(*input)) : Dim::unknown();
      *free = filled / product(without_zeros(shape));
      if (differ(filled, product(without_zeros(shape)))) refuse("beside a size of 0, -1 could be anything");
    } else if (free != nullptr) {
      *free = count / product(shape);
    }
    if (differ(count, product(shape))) refuse("the numbers of elements differ");
    io.set_shape(0, std::move(shape));
  }

 private:
  static Dims without_zeros(Dims sizes) {
    for (Dim& size : sizes) size = size == 0 ? 1 : size;
    return sizes;
  }

  // Whether a symbolic size may turn out to be 0, and then stand for another size of the input.
  bool may_copy(Dim size, size_t axis, const std::optional<Dims>& input) const {
    if (zero_implies(size, 1) || (input && (axis >= input->size() || zero_implies(size, (*input)[axis])))) return false;
    // If the input is then empty, so is the result under either shape. Nearly every exported attention has such a
    // Reshape, so passes may take the shape that the exporter meant, unless the caller gets to see it.
    const auto is_emptied = [&](Dim other) { return zero_implies(size, other); };
    return is_shape_returned_ || !input || !(std::ranges::any_of(*input, is_emptied) || is_emptied(product(*input)));
  }

  bool allow_zero_;
  bool is_shape_returned_;
  Dims fixed_;
};

class Flatten final : public ViewOperator {
 public:
  explicit Flatten(Attributes& attributes) : axis_(attributes.get<int64_t>("axis", 1)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    io.set_shape(0, Dims(2, Dim::unknown()));
    const Dims shape = io.shape(0);
    const Dim* cut = axis_ == shape.size() ? shape.end() : shape.begin() + attribute_axis(axis_, io.rank(0));
    io.set_shape(0, {product(shape.begin(), cut), product(cut, shape.end())});
  }

 private:
  int64_t axis_;
};

class Squeeze final : public ViewOperator {
 public:
  explicit Squeeze(Attributes& attributes) {
    if (attributes.opset() < 13) axes_ = list_attribute(attributes, "axes");
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims shape = io.shape(0);
    const Dims axes = io.has_input(1) ? io.ints(1) : axes_;
    Shape dropped(shape.size(), 0);
    for (const Dim listed : axes) {
      const int axis = input_axis(listed.number(), io.rank(0));
      if (differ(shape[axis], 1)) fail(ErrorCode::InvalidArgument, "axis {} of {} does not have size 1", axis, shape);
      dropped[axis] = 1;
    }
    Dims result;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axes.empty() ? shape[axis].number() != 1 : dropped[axis] == 0) result.push_back(shape[axis]);
    }
    io.set_shape(0, std::move(result));
  }

 private:
  Dims axes_;
};

class Unsqueeze final : public ViewOperator {
 public:
  explicit Unsqueeze(Attributes& attributes) {
    if (attributes.opset() >= 13) return;
    const Ints axes = attributes.require<Ints>("axes");
    axes_ = Dims(axes.begin(), axes.end());
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims shape = io.shape(0);
    const Dims axes = io.has_input(1) ? sizes_input(io, 1) : axes_;
    Dims result(shape.size() + axes.size(), Dim::unknown());
    if (!all_numbers(axes)) return io.set_shape(0, result);
    for (const Dim listed : axes) {
      Dim& size = result[input_axis(listed.number(), static_cast<int64_t>(result.size()))];
      if (size == 1) fail(ErrorCode::InvalidArgument, "the axes {} name one twice", axes);
      size = 1;
    }
    const Dim* next = shape.begin();
    for (Dim& size : result) size = size == 1 ? size : *next++;
    io.set_shape(0, std::move(result));
  }

 private:
  Dims axes_;
};

class ShapeOf final : public Operator {
 public:
  explicit ShapeOf(Attributes& attributes)
      : start_(attributes.get<int64_t>("start", 0)), end_(attributes.get<int64_t>("end", INT64_MAX)) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Int64);
    if (!io.facts(0).shape) return io.set_shape(0, {Dim::unknown()});
    io.set_shape(0, {std::max<int64_t>(position(end_, io.rank(0)) - position(start_, io.rank(0)), 0)});
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    std::copy_n(in.shape().begin() + position(start_, in.rank()), io.output(0).size(), io.output<int64_t>(0));
  }

 private:
  static int64_t position(int64_t axis, int64_t rank) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  }

  int64_t start_;
  int64_t end_;
};

class Size final : public Operator {
 public:
  explicit Size(Attributes& /*attributes*/) {}
  void infer(Inference& io) const override { io.set(0, {ValueKind::Tensor, ElementType::Int64, Dims()}); }
  void run(Call& io) const override { *io.output<int64_t>(0) = io.input(0).size(); }
};

class Dropout final : public Operator {
 public:
  explicit Dropout(Attributes& attributes)
      : bool_mask_(attributes.opset() >= 10), seed_(attributes.find<int64_t>("seed")) {
    attributes.ignore({"ratio", "is_test"});
  }

  void infer(Inference& io) const override {
    io.set_type(1, bool_mask_ ? ElementType::Bool : io.type(0));
    infer_like_input(io);
    io.set_shape(1, io.shape(0));
  }

  void run(Call& io) const override {
    const bool training = io.has_input(2) && scalar_of<bool>(io.input(2), "training_mode");
    const double ratio = !training ? 0 : io.has_input(1) ? scalar_of<double>(io.input(1), "the ratio") : 0.5;
    if (!(ratio >= 0 && ratio < 1)) fail(ErrorCode::InvalidArgument, "the ratio {} is outside [0, 1)", ratio);
    if (ratio > 0) return drop(io, ratio);
    io.set_output(0, io.input(0));
    if (!io.has_output(1)) return;
    const bool kept = true;
    fill_with(as_type(io, Tensor::view(ElementType::Bool, {}, &kept), io.output_type(1)), io.output(1), io.compute());
  }

 private:
  void drop(Call& io, double ratio) const {
    Tensor values = io.temporary(ElementType::Float64, io.input(0).shape());
    cpu::convert(io.input(0), values, io.compute());
    bool* mask = io.has_output(1) ? io.output<bool>(1) : nullptr;
    std::mt19937 generator(static_cast<uint32_t>(seed_ ? *seed_ : io.random_seed()));
    for (double& value : values.values<double>()) {
      // 53 bits from two draws, as in NumPy, whose numbers ONNX's reference uses for a given seed.
      const uint64_t high = generator() >> 5;
      const bool kept = static_cast<double>(high << 26 | generator() >> 6) * 0x1p-53 >= ratio;
      value *= kept ? 1 / (1 - ratio) : 0;
      if (mask != nullptr) *mask++ = kept;
    }
    cpu::convert(values, io.output(0), io.compute());
  }

  bool bool_mask_;
  std::optional<int64_t> seed_;
};

}  // namespace

void add_reshape_ops(Registry& ops) {
  ops.add<Identity>("Identity", since(1)).dynamic().view();
  ops.add<Reshape>("Reshape", since(1)).view();
  ops.add<Reshape>("Reshape", since(5)).inputs(2).view();
  ops.add<Flatten>("Flatten", since(1)).view();
  ops.add<Squeeze>("Squeeze", since(1)).view();
  ops.add<Squeeze>("Squeeze", since(13)).inputs(1, 2).view();
  ops.add<Unsqueeze>("Unsqueeze", since(1)).view();
  ops.add<Unsqueeze>("Unsqueeze", since(13)).inputs(2).view();
  ops.add<ShapeOf>("Shape", since(1)).moves_data();
  ops.add<Size>("Size", since(1)).moves_data();
  ops.add<Dropout>("Dropout", since(1)).moves_data();
  ops.add<Dropout>("Dropout", since(12)).inputs(1, 3).random();
}

}  // namespace whimbrel
