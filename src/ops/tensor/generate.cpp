// Operators that make a tensor from a few numbers.
#include <algorithm>
#include <cmath>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

class ConstantOfShape final : public Operator {
 public:
  explicit ConstantOfShape(Attributes& attributes) : value_(attributes.get("value", Tensor(ElementType::Float32, {}))) {
    if (value_.size() != 1) {
      fail(ErrorCode::InvalidModel, "attribute 'value' must be one value, but has shape {}", value_.shape());
    }
  }

  void infer(Inference& io) const override {
    io.set_type(0, value_.type());
    Dims shape = sizes_input(io, 0);
    for (Dim& size : shape) size = checked_size(size);
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override { fill_with(value_, io.output(0), io.compute()); }

 private:
  Tensor value_;
};

class Range final : public Operator {
 public:
  explicit Range(Attributes& attributes) { attributes.ignore({"stash_type"}); }

  void infer(Inference& io) const override {
    const ElementType type = common_type(io, 0, 2);
    io.set_type(0, type);
    io.set_shape(0, {Dim::unknown()});
    if (type == ElementType::Int64 || type == ElementType::Int32) {
      const auto number = [&](int index) {
        const Dims values = io.ints(index);
        if (values.size() != 1) fail(ErrorCode::InvalidArgument, "input {} must be one value", index);
        return values[0];
      };
      return io.set_shape(0, {integer_count(number(0), number(1), number(2).number())});
    }
    const auto number = [&](int index) { return scalar_of<double>(io.tensor(index), "each input"); };
    const double count = std::ceil((number(1) - number(0)) / number(2));
    if (number(2) == 0 || !(count < 0x1p62)) {
      fail(ErrorCode::InvalidArgument, "the range from {} to {} by {} has no end", number(0), number(1), number(2));
    }
    io.set_shape(0, {static_cast<int64_t>(std::max(count, 0.0))});
  }

  void run(Call& io) const override {
    const ElementType type = io.output_type(0);
    const ElementType wide = is_integer(type) ? ElementType::Int64 : ElementType::Float64;
    Tensor values = wide == type ? io.output(0) : io.temporary(wide, io.output_shape(0));
    with_type<int64_t, double>(wide, [&]<class T>() {
      using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
      const auto start = static_cast<Wrapping>(scalar_of<T>(io.input(0), "the start"));
      const auto step = static_cast<Wrapping>(scalar_of<T>(io.input(2), "the step"));
      Wrapping i = 0;
      for (T& value : values.values<T>()) value = static_cast<T>(start + step * i++);
    });
    if (wide != type) cpu::convert(values, io.output(0), io.compute());
  }

 private:
  static Dim integer_count(Dim start, Dim limit, int64_t step) {
    if (step == 0) fail(ErrorCode::InvalidArgument, "the step is 0");
    if (step < 0) std::swap(start, limit);
    if (start.is_number() && limit.is_number()) {
      return limit.number() <= start.number() ? 0 : 1 + std::abs(((limit - start).number() - 1) / step);
    }
    const Dim stride = Dim(step) * (step < 0 ? -1 : 1);
    return never_negative(limit - start) ? (limit - start + (stride - 1)) / stride : Dim::unknown();
  }
};

class EyeLike final : public Operator {
 public:
  explicit EyeLike(Attributes& attributes)
      : type_(attributes.find<ElementType>("dtype")), diagonal_(attributes.get<int64_t>("k", 0)) {}

  void infer(Inference& io) const override {
    io.set_type(0, type_ ? *type_ : io.type(0));
    io.set_shape(0, shape_of_rank(io, 0, 2));
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    fill_zeros(out);
    const bool set = true;
    const Tensor one = as_type(io, Tensor::view(ElementType::Bool, {}, &set), out.type());
    const Mover mover(one, out);
    const int64_t columns = out.shape()[1];
    for (int64_t row = 0; row < out.shape()[0]; ++row) {
      if (diagonal_ >= -row && diagonal_ < columns - row) mover.copy(0, row * columns + row + diagonal_);
    }
  }

 private:
  std::optional<ElementType> type_;
  int64_t diagonal_;
};

class OneHot final : public Operator {
 public:
  explicit OneHot(Attributes& attributes) : axis_(attributes.get<int64_t>("axis", -1)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(2));
    Dims shape = io.shape(0);
    Dim* depth = shape.insert(shape.begin() + attribute_axis(axis_, io.rank(0) + 1), Dim::unknown());
    io.set_shape(0, shape);
    unify(product(io.shape(2)), 2, "the number of values and the number needed");
    *depth = checked_size(scalar_of<int64_t>(io.tensor(1), "the depth"));
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor indices = as_type(io, io.input(0), ElementType::Int64);
    Tensor& out = io.output(0);
    fill_with(io.input(2), out, io.compute());
    const Mover mover(io.input(2), out);
    const auto [outer, depth, inner] = split_at(out.shape(), attribute_axis(axis_, out.rank()));
    for (int64_t i = 0; i < outer * inner; ++i) {
      const int64_t index = indices.data<int64_t>()[i];
      if (index < -depth || index >= depth) continue;
      mover.copy(1, (i / inner * depth + checked_index(index, depth)) * inner + i % inner);
    }
  }

 private:
  int64_t axis_;
};

}  // namespace

void add_generate_ops(Registry& ops) {
  ops.add<ConstantOfShape>("ConstantOfShape", since(9)).keeps_half();
  ops.add<Range>("Range", since(11)).inputs(3).keeps_half();
  ops.add<EyeLike>("EyeLike", since(9)).keeps_half();
  ops.add<OneHot>("OneHot", since(9)).inputs(3).keeps_half();
}

}  // namespace whimbrel
