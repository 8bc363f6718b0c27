#include <algorithm>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"
#include "ops/tensor/specs.h"

namespace whimbrel {
namespace {

Dims for_all_axes(const Dims& pads, const Shape& axes, int rank) {
  const size_t count = axes.empty() ? rank : axes.size();
  if (pads.size() != 2 * count) fail(ErrorCode::InvalidArgument, "the pads {} must be {} numbers", pads, 2 * count);
  if (axes.empty()) return pads;
  Dims all(2 * static_cast<size_t>(rank), 0);
  for (size_t i = 0; i < count; ++i) {
    all[input_axis(axes[i], rank)] = pads[i];
    all[input_axis(axes[i], rank) + rank] = pads[i + count];
  }
  return all;
}

// Negative pads crop first; the modes then continue what is left.
class Pad final : public OperatorWithSpec<PadSpec> {
 public:
  explicit Pad(Attributes& attributes)
      : OperatorWithSpec({attributes.choice<Mode>("mode", {"constant", "reflect", "edge", "wrap"})}) {
    if (attributes.opset() >= 11) return;
    const Ints pads = attributes.require<Ints>(attributes.opset() < 2 ? "paddings" : "pads");
    spec_.fixed_pads = Dims(pads.begin(), pads.end());
    spec_.fixed_value = attributes.get("value", 0.0F);
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    io.set_shape(0, Dims(shape.size(), Dim::unknown()));
    const Dims pads = for_all_axes(io.has_input(1) ? sizes_input(io, 1) : spec_.fixed_pads,
                                   io.has_input(3) ? to_shape(io.ints(3)) : Shape(), io.rank(0));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim size = shape[axis] + pads[axis] + pads[axis + shape.size()];
      shape[axis] = size.is_number() ? checked_size(size) : size;
    }
    io.set_shape(0, std::move(shape));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int rank = in.rank();
    const Shape pads = spec_.pads(io);
    Tensor& out = io.output(0);
    const Shape in_strides = cpu::dense_strides(in.shape());
    Filled filled{in.shape(), cpu::dense_strides(out.shape())};
    int64_t from = 0;
    for (int axis = 0; axis < rank; ++axis) {
      const auto cropped = [&](int64_t pad) { return -std::clamp<int64_t>(pad, -filled.sizes[axis], 0); };
      from += cropped(pads[axis]) * in_strides[axis];
      filled.sizes[axis] -= cropped(pads[axis]);
      filled.sizes[axis] -= cropped(pads[axis + rank]);
    }
    const Tensor value = spec_.fill_value(io);
    if (element_count(filled.sizes) == 0) {
      if (spec_.mode != Mode::Constant) fail(ErrorCode::InvalidArgument, "only a constant can pad an empty tensor");
      return fill_with(value, out, io.compute());
    }
    for (int axis = 0; axis < rank; ++axis) filled.first += std::max<int64_t>(pads[axis], 0) * filled.strides[axis];
    Mover(in, out).copy_box(filled.sizes, from, in_strides, filled.first, filled.strides, io.compute());
    for (int axis = rank - 1; axis >= 0; --axis) {
      extend(filled, axis, std::max<int64_t>(pads[axis], 0), value, out, io.compute());
    }
  }

 private:
  using Mode = PadSpec::Mode;

  // The box of the output that has been written.
  struct Filled {
    Shape sizes;
    Shape strides;
    int64_t first = 0;
  };

  // Grows the box to the output's whole size along one axis.
  void extend(Filled& filled, int axis, int64_t before, const Tensor& value, Tensor& out,
              const Compute& compute) const {
    const int64_t size = filled.sizes[axis];
    const int64_t stride = filled.strides[axis];
    const int64_t period = spec_.mode == Mode::Wrap ? size : std::max<int64_t>(2 * size - 2, 1);
    const auto write = [&](int64_t position, int64_t end) {
      while (position < end) {
        // Each run of positions reads the box in one direction.
        const int64_t phase = (position % period + period) % period;
        int64_t source = position < 0 ? 0 : size - 1;
        int64_t direction = 0;
        int64_t count = end - position;
        if ((spec_.mode == Mode::Reflect || spec_.mode == Mode::Wrap) && size > 1) {
          source = phase < size ? phase : period - phase;
          direction = phase < size ? 1 : -1;
          count = std::min(count, (phase < size ? size : period) - phase);
        }
        filled.sizes[axis] = count;
        const int64_t to = filled.first + position * stride;
        Shape steps = spec_.mode == Mode::Constant ? Shape(out.rank(), 0) : filled.strides;
        steps[axis] *= direction;
        const int64_t from = spec_.mode == Mode::Constant ? 0 : filled.first + source * stride;
        Mover(spec_.mode == Mode::Constant ? value : out, out)
            .copy_box(filled.sizes, from, steps, to, filled.strides, compute);
        position += count;
      }
    };
    write(-before, 0);
    write(size, out.shape()[axis] - before);
    filled.first -= before * stride;
    filled.sizes[axis] = out.shape()[axis];
  }
};

}  // namespace

Shape PadSpec::pads(const Call& io) const {
  return to_shape(for_all_axes(io.has_input(1) ? to_dims(io.input_ints(1)) : fixed_pads,
                               io.has_input(3) ? io.input_ints(3) : Shape(), io.input(0).rank()));
}

Tensor PadSpec::fill_value(const Call& io) const {
  const ElementType type = io.output_type(0);
  if (io.has_input(2) && io.input(2).size() > 0) return as_type(io, io.input(2), type).reshaped({});
  if (fixed_value != 0) return as_type(io, Tensor::view(ElementType::Float32, {}, &fixed_value), type);
  Tensor zero = io.temporary(type, {});
  fill_zeros(zero);
  return zero;
}

void add_pad_ops(Registry& ops) {
  ops.add<Pad>("Pad", since(1)).moves_data();
  ops.add<Pad>("Pad", since(11)).inputs(2, 4).moves_data();
}

}  // namespace whimbrel
