// Operators that pick elements by their values.
#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <numeric>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// Integers that are ordered as the tensor's numbers are. Every NaN has the one largest key.
Tensor sort_keys(const Call& io, const Tensor& in) {
  const bool floating = is_floating(in.type());
  Tensor keys = io.temporary(ElementType::Int64, in.shape());
  cpu::convert(in.raw_data(), in.type(), keys.raw_data(), floating ? ElementType::Float64 : ElementType::Int64,
               in.size(), io.compute());
  if (!floating && in.type() != ElementType::UInt64) return keys;
  for (int64_t i = 0; i < in.size(); ++i) {
    int64_t& key = keys.data<int64_t>()[i];
    if (floating) {
      key = std::isnan(std::bit_cast<double>(key)) ? INT64_MAX : key < 0 ? -(key & INT64_MAX) : key;
    } else {
      key ^= INT64_MIN;
    }
  }
  return keys;
}

// Copies the slices of `in` at `indices` along the split's axis.
void take_slices(const Tensor& in, AxisSplit split, std::span<const int64_t> indices, Tensor& out) {
  const Mover mover(in, out);
  int64_t to = 0;
  for (int64_t line = 0; line < split.outer && out.size() > 0; ++line) {
    for (const int64_t index : indices) {
      mover.copy((line * split.length + index) * split.inner, to++ * split.inner, split.inner);
    }
  }
}

class TopK final : public Operator {
 public:
  explicit TopK(Attributes& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), largest_(attributes.get("largest", true)) {
    if (attributes.opset() < 10) k_ = attributes.require<int64_t>("k");
    attributes.ignore({"sorted"});  // Sorted results serve for either value.
  }

  void infer(Inference& io) const override {
    io.set_type(1, ElementType::Int64);
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    Dim& size = shape[attribute_axis(axis_, io.rank(0))];
    const Dims k = io.has_input(1) ? sizes_input(io, 1) : Dims{k_};
    if (k.size() != 1 || (k[0].is_number() && size.is_number() && k[0].number() > size.number())) {
      fail(ErrorCode::InvalidArgument, "k is {}, but must be one number no larger than {}", k, size);
    }
    size = checked_size(k[0]);
    for (const int i : {0, 1}) io.set_shape(i, shape);
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int axis = attribute_axis(axis_, in.rank());
    const AxisSplit split = split_at(in.shape(), axis);
    const int64_t k = io.output_shape(0)[axis];
    const Tensor keys = sort_keys(io, in);
    Tensor values = io.has_output(0) ? io.output(0) : io.temporary(in.type(), io.output_shape(0));
    int64_t* indices = io.has_output(1) ? io.output<int64_t>(1) : nullptr;
    const Mover mover(in, values);
    io.compute().parallel_ranges(
        split.outer * split.inner, mover.grain(8 * split.length), [&](int64_t line, int64_t end, int) {
          // The best has the smallest key, and among equals the lowest index.
          using Entry = std::pair<int64_t, int64_t>;
          const Scratch<Entry> entries = io.compute().scratch<Entry>(split.length);
          Entry* first = entries.data();
          for (; line < end; ++line) {
            const int64_t from = line / split.inner * split.length * split.inner + line % split.inner;
            const int64_t* key = keys.data<int64_t>() + from;
            for (int64_t i = 0; i < split.length; ++i)
              first[i] = {largest_ ? ~key[i * split.inner] : key[i * split.inner], i};
            if (k * 16 < split.length) {
              std::partial_sort(first, first + k, first + split.length);
            } else {
              std::nth_element(first, first + k - 1, first + split.length);
              std::sort(first, first + k);
            }
            for (int64_t i = 0; i < k; ++i) {
              const int64_t to = (line / split.inner * k + i) * split.inner + line % split.inner;
              mover.copy(from + first[i].second * split.inner, to);
              if (indices != nullptr) indices[to] = first[i].second;
            }
          }
        });
  }

 private:
  int64_t axis_;
  bool largest_;
  int64_t k_ = 0;
};

class NonZero final : public Operator {
 public:
  explicit NonZero(Attributes& /*attributes*/) {}

  void infer(Inference& io) const override {
    io.set(0, {ValueKind::Tensor, ElementType::Int64, Dims(2, Dim::unknown())});
    io.set_shape(0, {io.rank(0), Dim::unknown()});
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const bool text = in.type() == ElementType::String;
    Tensor flags = text ? io.temporary(ElementType::Bool, in.shape()) : as_type(io, in, ElementType::Bool);
    for (int64_t i = 0; text && i < in.size(); ++i) flags.data<bool>()[i] = !in.data<std::string>()[i].empty();
    const auto* set = static_cast<const uint8_t*>(flags.raw_data());
    const int64_t count = in.size() - std::count(set, set + in.size(), 0);
    auto* out = io.allocate_output(0, ElementType::Int64, {in.rank(), count}).data<int64_t>();
    Shape position(in.rank(), 0);
    for (int64_t i = 0, found = 0; found < count; ++i) {
      for (int axis = 0; set[i] != 0 && axis < in.rank(); ++axis) out[axis * count + found] = position[axis];
      found += set[i] != 0 ? 1 : 0;
      for (int axis = in.rank() - 1; axis >= 0 && ++position[axis] == in.shape()[axis]; --axis) position[axis] = 0;
    }
  }
};

// Keeps some slices along an axis or, without one, some elements of the flattened input.
class Filter : public Operator {
 public:
  explicit Filter(Attributes& attributes) : axis_(attributes.find<int64_t>("axis")) {}

  void infer(Inference& io) const override {
    for (const int i : {1, 2, 3}) io.set(i, {ValueKind::Tensor, ElementType::Int64, Dims{Dim::unknown()}});
    io.set_type(0, io.type(0));
    Dims shape = axis_ ? io.shape(0) : Dims(1);
    shape[attribute_axis(axis_.value_or(0), static_cast<int64_t>(shape.size()))] = Dim::unknown();
    io.set_shape(0, std::move(shape));
  }

 protected:
  AxisSplit split_of(const Tensor& in) const {
    return axis_ ? split_at(in.shape(), attribute_axis(*axis_, in.rank())) : AxisSplit{1, in.size(), 1};
  }

  void keep(Call& io, std::span<const int64_t> indices) const {
    const Tensor& in = io.input(0);
    Shape shape = axis_ ? in.shape() : Shape(1);
    shape[axis_ ? attribute_axis(*axis_, in.rank()) : 0] = static_cast<int64_t>(indices.size());
    if (io.has_output(0)) take_slices(in, split_of(in), indices, io.allocate_output(0, in.type(), shape));
  }

 private:
  std::optional<int64_t> axis_;
};

class Compress final : public Filter {
 public:
  using Filter::Filter;

  void run(Call& io) const override {
    const auto* condition = reinterpret_cast<const uint8_t*>(io.input<bool>(1));
    const int64_t length = split_of(io.input(0)).length;
    const Scratch<int64_t> indices = io.compute().scratch<int64_t>(io.input(1).size());
    size_t count = 0;
    for (int64_t i = 0; i < io.input(1).size(); ++i) {
      if (condition[i] != 0) indices[count++] = checked_index(i, length);
    }
    keep(io, indices.span().first(count));
  }
};

class Unique final : public Filter {
 public:
  explicit Unique(Attributes& attributes) : Filter(attributes), sorted_(attributes.get("sorted", true)) {}

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const AxisSplit split = split_of(in);
    const bool text = in.type() == ElementType::String;
    const Tensor keys = text ? in : sort_keys(io, in);
    const auto compare = [&](int64_t a, int64_t b) {
      for (int64_t i = 0; i < split.outer * split.inner; ++i) {
        const int64_t x = (i / split.inner * split.length + a) * split.inner + i % split.inner;
        const int64_t y = x + (b - a) * split.inner;
        const std::strong_ordering order = text ? keys.data<std::string>()[x] <=> keys.data<std::string>()[y]
                                                : keys.data<int64_t>()[x] <=> keys.data<int64_t>()[y];
        if (std::is_neq(order)) return order;
      }
      return std::strong_ordering::equal;
    };
    const Scratch<int64_t> space = io.compute().scratch<int64_t>(4 * split.length);
    const auto part = [&](int index) { return space.span().subspan(index * split.length, split.length); };
    const std::span<int64_t> order = part(0);
    const std::span<int64_t> inverse = part(1);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return std::is_lt(compare(a, b)); });
    // For now `inverse` holds the first slice that equals each one.
    size_t count = 0;
    for (size_t i = 0; i < order.size(); ++i) {
      if (i == 0 || std::is_neq(compare(order[i - 1], order[i]))) part(2)[count++] = order[i];
      inverse[order[i]] = part(2)[count - 1];
    }
    const std::span<int64_t> firsts = part(2).first(count);
    const std::span<int64_t> counts = part(3).first(count);
    if (!sorted_) std::sort(firsts.begin(), firsts.end());
    for (size_t i = 0; i < count; ++i) order[firsts[i]] = static_cast<int64_t>(i);
    std::fill(counts.begin(), counts.end(), 0);
    for (int64_t& slice : inverse) ++counts[slice = order[slice]];

    keep(io, firsts);
    int output = 0;
    for (const std::span<int64_t> list : {firsts, inverse, counts}) {
      if (!io.has_output(++output)) continue;
      Tensor& out = io.allocate_output(output, ElementType::Int64, {static_cast<int64_t>(list.size())});
      std::copy(list.begin(), list.end(), out.data<int64_t>());
    }
  }

 private:
  bool sorted_;
};

}  // namespace

void add_search_ops(Registry& ops) {
  ops.add<TopK>("TopK", since(1));
  ops.add<TopK>("TopK", since(10)).inputs(2);
  ops.add<NonZero>("NonZero", since(9));
  ops.add<Compress>("Compress", since(9)).inputs(2).moves_data();
  ops.add<Unique>("Unique", since(11));
}

}  // namespace whimbrel
