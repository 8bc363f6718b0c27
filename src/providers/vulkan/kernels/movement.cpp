// Operators that only move elements. Shapes, bounds and indices are read, and checked, on the host.
#include "providers/vulkan/kernels/movement.h"

#include <numeric>

#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel::vulkan {
namespace {

using cpu::dense_strides;

// The smallest range that a device may bind.
constexpr int64_t kLargestTable = int64_t{1} << 27;

struct Place {
  const Tensor& tensor;
  int64_t first;
  Shape steps;
};

Program copy_program(ElementType type) { return {"copy", {bit_width(type) == 32 ? 0U + kWord : kUnsignedByte}}; }

void copy_box(Stream& stream, const Shape& box, const Place& from, const Place& to) {
  Shape sizes;
  Shape from_steps;
  Shape to_steps;
  for (size_t axis = box.size(); axis-- > 0;) {
    if (box[axis] == 1) continue;
    if (!sizes.empty() && from.steps[axis] == from_steps.back() * sizes.back() &&
        to.steps[axis] == to_steps.back() * sizes.back()) {
      sizes.back() *= box[axis];
      continue;
    }
    sizes.push_back(box[axis]);
    from_steps.push_back(from.steps[axis]);
    to_steps.push_back(to.steps[axis]);
  }
  Push push{element_count(box), std::ssize(sizes), from.first, to.first};
  push.add(sizes, kMostAxes).add(from_steps, kMostAxes).add(to_steps, kMostAxes);
  stream.dispatch_each(copy_program(to.tensor.type()), {to.tensor, from.tensor}, push, element_count(box));
}

// Some integers that are an input in later opsets, and an attribute in earlier ones.
struct Argument {
  int input;
  Ints fixed;

  Shape read(const Call& io) const {
    return io.has_input(input) ? io.input_ints(input) : Shape(fixed.begin(), fixed.end());
  }
};

std::optional<Kernel> transposition(const Node& /*node*/, Attributes& attributes) {
  return Kernel{[listed = attributes.get("perm", Ints())](const Launch& launch) {
    const int rank = launch.io.input(0).rank();
    Shape order;
    for (int i = 0; i < rank; ++i) order.push_back(listed.empty() ? rank - 1 - i : attribute_axis(listed[i], rank));
    launch.give(transpose(launch.stream, launch.input(0), order));
  }};
}

std::optional<Kernel> concat(const Node& /*node*/, Attributes& attributes) {
  return Kernel{[listed = attributes.get<int64_t>("axis", 1)](const Launch& launch) {
    const Tensor out = launch.stream.allocate(launch.io.output_type(0), launch.io.output_shape(0));
    const int axis = attribute_axis(listed, out.rank());
    Place to{out, 0, dense_strides(out.shape())};
    for (int i = 0; i < launch.io.inputs(); ++i) {
      const Shape& shape = launch.shape(i);
      copy_box(launch.stream, shape, {launch.input(i), 0, dense_strides(shape)}, to);
      to.first += shape[axis] * to.steps[axis];
    }
    launch.give(out);
  }};
}

std::optional<Kernel> split(const Node& /*node*/, Attributes& attributes) {
  const auto run = [listed = attributes.get<int64_t>("axis", 0)](const Launch& launch) {
    const Tensor in = launch.input(0);
    const int axis = attribute_axis(listed, in.rank());
    const Shape steps = dense_strides(in.shape());
    int64_t first = 0;
    for (int i = 0; i < launch.io.outputs(); ++i) {
      const Shape shape = launch.io.output_shape(i);
      if (launch.io.has_output(i)) launch.give(extract(launch.stream, in, shape, first, steps), i);
      first += shape[axis] * steps[axis];
    }
  };
  return Kernel{run, {1}};
}

std::optional<Kernel> slice(const Node& /*node*/, Attributes& attributes) {
  const std::array<Argument, 3> arguments{
      {{1, attributes.get("starts", Ints())}, {3, attributes.get("axes", Ints())}, {4, {}}}};
  const auto run = [arguments](const Launch& launch) {
    const auto [starts, axes, strides] =
        std::array{arguments[0].read(launch.io), arguments[1].read(launch.io), arguments[2].read(launch.io)};
    const Shape& whole = launch.shape(0);
    const Shape shape = launch.io.output_shape(0);
    Shape steps = dense_strides(whole);
    int64_t first = 0;
    for (int64_t i = 0; i < starts.size(); ++i) {
      const int axis = input_axis(axes.empty() ? i : axes[i], std::ssize(whole));
      // The result is not empty, so a start beyond an end can only be that end.
      first += std::clamp<int64_t>(starts[i] + (starts[i] < 0 ? whole[axis] : 0), 0, whole[axis] - 1) * steps[axis];
      if (shape[axis] > 1 && !strides.empty()) steps[axis] *= strides[i];
    }
    launch.give(extract(launch.stream, launch.input(0), shape, first, steps));
  };
  return Kernel{run, {1, 2, 3, 4}};
}

void expand(const Launch& launch) {
  const Shape shape = launch.io.output_shape(0);
  launch.give(extract(launch.stream, launch.input(0), shape, 0, broadcast_strides(launch.shape(0), shape.size())));
}

void tile(const Launch& launch) {
  Tensor result = launch.input(0);
  const Shape wanted = launch.io.output_shape(0);
  for (int axis = result.rank(); axis-- > 0;) {
    Shape shape = result.shape();
    const AxisSplit parts = split_at(shape, axis);
    const int64_t line = parts.length * parts.inner;
    shape[axis] = wanted[axis];
    result = extract(launch.stream, result, {parts.outer, wanted[axis] / parts.length, line}, 0, {line, 0, 1})
                 .reshaped(shape);
  }
  launch.give(result);
}

std::optional<Kernel> gather(const Node& node, Attributes& attributes) {
  // The host picks the rows of a large table, which are then all that is uploaded.
  const ConstantPtr& table = node.input(0)->constant;
  if (table && table->size() * bit_width(table->type()) / 8 > kLargestTable) return std::nullopt;
  const auto run = [listed = attributes.get<int64_t>("axis", 0)](const Launch& launch) {
    const Tensor data = launch.input(0);
    const int axis = attribute_axis(listed, data.rank());
    const Tensor indices = index_input(launch.io, 1);
    Tensor positions = launch.io.temporary(ElementType::Int32, {indices.size()});
    std::ranges::transform(indices.values<int64_t>(), positions.data<int32_t>(), [&](int64_t index) {
      return static_cast<int32_t>(checked_index(index, data.shape()[axis]));
    });
    if (indices.rank() > 0) return launch.give(resample(launch.stream, data, axis, positions));
    const AxisSplit parts = split_at(data.shape(), axis);
    launch.give(extract(launch.stream, data, {parts.outer, parts.inner}, *positions.data<int32_t>() * parts.inner,
                        {parts.length * parts.inner, 1}));
  };
  return Kernel{run, {1}};
}

// Negative pads crop first; the modes then continue what is left.
class Pad {
 public:
  explicit Pad(Attributes& attributes)
      : mode_(attributes.choice<Mode>("mode", {"constant", "reflect", "edge", "wrap"})),
        pads_{1, attributes.get(attributes.opset() < 2 ? "paddings" : "pads", Ints())},
        value_(attributes.get("value", 0.0F)) {}

  void operator()(const Launch& launch) const {
    const Tensor in = launch.input(0);
    const Shape pads = pads_.read(launch.io);
    const Shape axes = Argument{3, {}}.read(launch.io);
    Shape kept = in.shape();
    Shape before(kept.size(), 0);
    Place from{in, 0, dense_strides(kept)};
    for (int64_t i = 0, count = std::ssize(pads) / 2; i < count; ++i) {
      const int axis = input_axis(axes.empty() ? i : axes[i], in.rank());
      const int64_t cropped = -std::clamp<int64_t>(pads[i], -in.shape()[axis], 0);
      before[axis] = std::max<int64_t>(pads[i], 0);
      kept[axis] = std::max<int64_t>(in.shape()[axis] - cropped + std::min<int64_t>(pads[i + count], 0), 0);
      from.first += cropped * from.steps[axis];
    }
    if (mode_ != Mode::Constant)
      return continue_edges(launch, extract(launch.stream, in, kept, from.first, from.steps), before);
    const Tensor out = background(launch);
    Place to{out, 0, dense_strides(out.shape())};
    to.first = std::inner_product(before.begin(), before.end(), to.steps.begin(), int64_t{0});
    copy_box(launch.stream, kept, from, to);
    launch.give(out);
  }

 private:
  enum class Mode { Constant, Reflect, Edge, Wrap };

  Tensor background(const Launch& launch) const {
    const Call& io = launch.io;
    const bool is_given = io.has_input(2) && io.input(2).size() > 0;
    const Tensor value =
        as_type(io, is_given ? io.input(2) : Tensor::view(ElementType::Float32, {}, &value_), io.output_type(0))
            .reshaped({});
    const std::span bytes(static_cast<const char*>(value.raw_data()), value.byte_size());
    if (std::ranges::count(bytes, 0) == bytes.size()) return launch.stream.zeros(value.type(), io.output_shape(0));
    Tensor out = launch.stream.allocate(value.type(), io.output_shape(0));
    copy_box(launch.stream, {out.size()}, {launch.stream.upload(value), 0, {0}}, {out, 0, {1}});
    return out;
  }

  void continue_edges(const Launch& launch, Tensor result, const Shape& before) const {
    if (result.size() == 0) fail(ErrorCode::InvalidArgument, "only a constant can pad an empty tensor");
    const Shape wanted = launch.io.output_shape(0);
    for (int axis = 0; axis < result.rank(); ++axis) {
      const int64_t size = result.shape()[axis];
      if (size == wanted[axis]) continue;
      const int64_t period = mode_ == Mode::Wrap ? size : std::max<int64_t>(2 * size - 2, 1);
      Tensor positions = launch.io.temporary(ElementType::Int32, {wanted[axis]});
      int64_t place = -before[axis];
      for (int32_t& position : positions.values<int32_t>()) {
        const int64_t turn =
            mode_ == Mode::Edge ? std::clamp<int64_t>(place, 0, size - 1) : (place % period + period) % period;
        position = static_cast<int32_t>(turn < size ? turn : period - turn);
        ++place;
      }
      result = resample(launch.stream, result, axis, positions);
    }
    launch.give(result);
  }

  Mode mode_;
  Argument pads_;
  float value_;
};

}  // namespace

Tensor extract(Stream& stream, const Tensor& source, const Shape& shape, int64_t first, const Shape& steps) {
  const Shape dense = dense_strides(shape);
  bool is_contiguous = element_count(shape) > 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) is_contiguous &= shape[axis] == 1 || steps[axis] == dense[axis];
  if (is_contiguous) {
    stream.anticipate(copy_program(source.type()));
    if (element_count(shape) == source.size()) return source.reshaped(shape);
    if (Tensor part = stream.view(source, first, shape); is_present(part)) return part;
  }
  Tensor result = stream.allocate(source.type(), shape);
  copy_box(stream, shape, {source, first, steps}, {result, 0, dense});
  return result;
}

Tensor transpose(Stream& stream, const Tensor& source, const Shape& order) {
  const Shape dense = dense_strides(source.shape());
  Shape shape;
  Shape steps;
  for (const int64_t axis : order) {
    shape.push_back(source.shape()[axis]);
    steps.push_back(dense[axis]);
  }
  return extract(stream, source, shape, 0, steps);
}

Tensor resample(Stream& stream, const Tensor& source, int axis, const Tensor& positions, const Tensor& weights,
                uint32_t fill) {
  const AxisSplit parts = split_at(source.shape(), axis);
  Shape shape = source.shape();
  shape[axis] = positions.shape().back();
  Tensor result = stream.allocate(source.type(), shape);
  const int64_t taps = is_present(weights) ? weights.shape()[0] : 0;
  stream.dispatch_each({"resample", copy_program(source.type()).constants},
                       {result, source, stream.upload(positions), taps > 0 ? stream.upload(weights) : Tensor()},
                       Push{result.size(), parts.length, shape[axis], parts.inner, taps}.add_bits(fill), result.size(),
                       8 * (taps + 1));
  return result;
}

void add_movement_kernels(KernelTable& table) {
  table["Transpose"] = transposition;
  table["Concat"] = concat;
  table["Split"] = split;
  table["Slice"] = slice;
  table["Gather"] = gather;
  table["Expand"] = [](const Node&, Attributes&) { return Kernel{expand, {1}}; };
  table["Tile"] = [](const Node&, Attributes&) { return Kernel{tile, {1}}; };
  table["Pad"] = [](const Node&, Attributes& attributes) { return Kernel{Pad(attributes), {1, 2, 3}}; };
}

}  // namespace whimbrel::vulkan
