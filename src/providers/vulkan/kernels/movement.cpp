// Operators that only move elements. Shapes, bounds and indices are read, and checked, on the host.
#include "providers/vulkan/kernels/movement.h"

#include <numeric>

#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"
#include "ops/tensor/specs.h"

namespace whimbrel::vulkan {
namespace {

using cpu::dense_strides;

// The smallest range that a device may bind.
constexpr int64_t kLargestTable = int64_t{1} << 27;

Program copy_program(ElementType type) { return {"copy", {bit_width(type) == 32 ? 0U + kWord : kUnsignedByte}}; }

std::optional<Kernel> transposition(const Node& /*node*/, const Operator& op) {
  return Kernel{[spec = spec_of<TransposeSpec>(op)](const Launch& launch) {
    launch.set_output(transpose(launch.stream, launch.input(0), spec.order(launch.io.input(0).rank())));
  }};
}

std::optional<Kernel> concat(const Node& /*node*/, const Operator& op) {
  return Kernel{[listed = spec_of<AxisSpec>(op).axis](const Launch& launch) {
    const Tensor out = launch.stream.allocate(launch.io.output_type(0), launch.io.output_shape(0));
    const int axis = attribute_axis(listed, out.rank());
    Place to{out, 0, dense_strides(out.shape())};
    for (int i = 0; i < launch.io.inputs(); ++i) {
      const Shape& shape = launch.shape(i);
      copy_box(launch.stream, shape, {launch.input(i), 0, dense_strides(shape)}, to);
      to.first += shape[axis] * to.steps[axis];
    }
    launch.set_output(out);
  }};
}

std::optional<Kernel> split(const Node& /*node*/, const Operator& op) {
  const auto run = [listed = spec_of<AxisSpec>(op).axis](const Launch& launch) {
    const Tensor in = launch.input(0);
    const int axis = attribute_axis(listed, in.rank());
    const Shape steps = dense_strides(in.shape());
    int64_t first = 0;
    for (int i = 0; i < launch.io.outputs(); ++i) {
      const Shape shape = launch.io.output_shape(i);
      if (launch.io.has_output(i)) launch.set_output(extract(launch.stream, in, shape, first, steps), i);
      first += shape[axis] * steps[axis];
    }
  };
  return Kernel{run, {1}};
}

std::optional<Kernel> slice(const Node& /*node*/, const Operator& op) {
  const auto run = [spec = spec_of<SliceSpec>(op)](const Launch& launch) {
    const SliceSpec::View view = spec.view(launch.io);
    launch.set_output(extract(launch.stream, launch.input(0), launch.io.output_shape(0), view.first, view.strides));
  };
  return Kernel{run, {1, 2, 3, 4}};
}

void expand(const Launch& launch) {
  const Shape shape = launch.io.output_shape(0);
  launch.set_output(
      extract(launch.stream, launch.input(0), shape, 0, broadcast_strides(launch.shape(0), shape.size())));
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
  launch.set_output(result);
}

std::optional<Kernel> gather(const Node& node, const Operator& op) {
  if (is_large_table(node.input(0))) return std::nullopt;
  const auto run = [listed = spec_of<AxisSpec>(op).axis](const Launch& launch) {
    const Tensor data = launch.input(0);
    const int axis = attribute_axis(listed, data.rank());
    const Tensor indices = index_input(launch.io, 1);
    Tensor positions = launch.io.temporary(ElementType::Int32, {indices.size()});
    std::ranges::transform(indices.values<int64_t>(), positions.data<int32_t>(), [&](int64_t index) {
      return static_cast<int32_t>(checked_index(index, data.shape()[axis]));
    });
    if (indices.rank() > 0) return launch.set_output(resample(launch.stream, data, axis, positions));
    const AxisSplit parts = split_at(data.shape(), axis);
    launch.set_output(extract(launch.stream, data, {parts.outer, parts.inner}, *positions.data<int32_t>() * parts.inner,
                              {parts.length * parts.inner, 1}));
  };
  return Kernel{run, {1}};
}

// Negative pads crop first; the modes then continue what is left.
class Pad {
 public:
  explicit Pad(PadSpec spec) : spec_(std::move(spec)) {}

  void operator()(const Launch& launch) const {
    const Tensor in = launch.input(0);
    const Shape pads = spec_.pads(launch.io);
    Shape kept = in.shape();
    Shape before(kept.size(), 0);
    Place from{in, 0, dense_strides(kept)};
    for (int axis = 0; axis < in.rank(); ++axis) {
      const int64_t cropped = -std::clamp<int64_t>(pads[axis], -in.shape()[axis], 0);
      before[axis] = std::max<int64_t>(pads[axis], 0);
      kept[axis] = std::max<int64_t>(in.shape()[axis] - cropped + std::min<int64_t>(pads[axis + in.rank()], 0), 0);
      from.first += cropped * from.steps[axis];
    }
    if (spec_.mode != Mode::Constant)
      return continue_edges(launch, extract(launch.stream, in, kept, from.first, from.steps), before);
    const Tensor out = background(launch);
    Place to{out, 0, dense_strides(out.shape())};
    to.first = std::inner_product(before.begin(), before.end(), to.steps.begin(), int64_t{0});
    copy_box(launch.stream, kept, from, to);
    launch.set_output(out);
  }

 private:
  using Mode = PadSpec::Mode;

  Tensor background(const Launch& launch) const {
    const Call& io = launch.io;
    const Tensor value = spec_.fill_value(io);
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
      const int64_t period = spec_.mode == Mode::Wrap ? size : std::max<int64_t>(2 * size - 2, 1);
      Tensor positions = launch.io.temporary(ElementType::Int32, {wanted[axis]});
      int64_t place = -before[axis];
      for (int32_t& position : positions.values<int32_t>()) {
        const int64_t turn =
            spec_.mode == Mode::Edge ? std::clamp<int64_t>(place, 0, size - 1) : (place % period + period) % period;
        position = static_cast<int32_t>(turn < size ? turn : period - turn);
        ++place;
      }
      result = resample(launch.stream, result, axis, positions);
    }
    launch.set_output(result);
  }

  PadSpec spec_;
};

}  // namespace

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

bool is_large_table(const Edge* table) {
  return table != nullptr && table->constant &&
         table->constant->size() * bit_width(table->constant->type()) / 8 > kLargestTable;
}

Tensor extract(Stream& stream, const Tensor& source, const Shape& shape, int64_t first, const Shape& steps) {
  const Shape dense = dense_strides(shape);
  bool is_contiguous = element_count(shape) > 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) is_contiguous &= shape[axis] == 1 || steps[axis] == dense[axis];
  if (is_contiguous) {
    stream.precompile(copy_program(source.type()));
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
  table["Expand"] = [](const Node&, const Operator&) { return Kernel{expand, {1}}; };
  table["Tile"] = [](const Node&, const Operator&) { return Kernel{tile, {1}}; };
  table["Pad"] = [](const Node&, const Operator& op) { return Kernel{Pad(spec_of<PadSpec>(op)), {1, 2, 3}}; };
}

}  // namespace whimbrel::vulkan
