// Operators that scatter or gather the patches of a sliding window.
#include <algorithm>

#include "cpu/elementwise/binary.h"
#include "cpu/move/walk.h"
#include "cpu/resize/image_sampler.h"
#include "ops/linear/conv_geometry.h"
#include "ops/linear/matrix_product.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// An attribute with values for each spatial axis, or none for the default.
class AxisList {
 public:
  AxisList(Attributes& attributes, const char* name, int64_t least)
      : name_(name), least_(least), values_(attributes.get<Ints>(name, {})) {
    const auto fits = [&](int64_t value) { return value >= least && value <= INT32_MAX; };
    if (!std::all_of(values_.begin(), values_.end(), fits))
      fail(ErrorCode::InvalidModel, "attribute '{}' must hold numbers from {} to {}", name, least, INT32_MAX);
  }

  void expect_length(size_t length) const {
    if (!values_.empty() && values_.size() != length)
      fail(ErrorCode::InvalidModel, "attribute '{}' has {} values, but needs {}", name_, values_.size(), length);
  }
  int64_t operator[](size_t index) const { return values_.empty() ? least_ : values_[index]; }

 private:
  const char* name_;
  int64_t least_;
  Ints values_;
};

struct Window {
  explicit Window(Attributes& attributes)
      : strides(attributes, "strides", 1), dilations(attributes, "dilations", 1), pads(attributes, "pads", 0) {}

  void expect_axes(size_t axes) const {
    strides.expect_length(axes);
    dilations.expect_length(axes);
    pads.expect_length(2 * axes);
  }

  // Where element `tap` of the window at `place` lies in the image. Both count in row-major order.
  Shape position(int64_t tap, const Shape& kernel, int64_t place, const Shape& places) const {
    Shape result(kernel.size());
    for (size_t axis = kernel.size(); axis-- > 0; tap /= kernel[axis], place /= places[axis])
      result[axis] = place % places[axis] * strides[axis] + tap % kernel[axis] * dilations[axis] - pads[axis];
    return result;
  }

  AxisList strides;
  AxisList dilations;
  AxisList pads;
};

Shape spatial(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

class MaxUnpool final : public Operator {
 public:
  explicit MaxUnpool(Attributes& attributes)
      : axes_(static_cast<int>(attributes.require<Ints>("kernel_shape").size())),
        kernel_(attributes, "kernel_shape", 1),
        strides_(attributes, "strides", 1),
        pads_(attributes, "pads", 0) {
    strides_.expect_length(axes_);
    pads_.expect_length(2 * static_cast<size_t>(axes_));
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = shape_of_rank(io, 0, axes_ + 2);
    const Dims indices = shape_of_rank(io, 1, axes_ + 2);
    for (size_t i = 0; i < shape.size(); ++i) unify(shape[i], indices[i], "the sizes of the input and its indices");
    for (int i = 0; i < axes_; ++i)
      shape[2 + i] = (shape[2 + i] - 1) * strides_[i] + kernel_[i] - pads_[i] - pads_[axes_ + i];
    if (io.has_input(2)) shape = sizes_input(io, 2);
    if (shape.size() != indices.size())
      fail(ErrorCode::InvalidArgument, "output_shape is {}, but must have {} values", shape, indices.size());
    for (Dim& size : shape) size = checked_size(size);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor indices = index_input(io, 1);
    Tensor& out = io.output(0);
    fill_zeros(out);
    const Mover mover(io.input(0), out);
    for (int64_t i = 0; i < indices.size(); ++i) {
      const int64_t index = indices.data<int64_t>()[i];
      if (index < 0 || index >= out.size()) index_out_of_range(index, out.size());
      mover.copy(i, index);
    }
  }

 private:
  int axes_;
  AxisList kernel_;
  AxisList strides_;
  AxisList pads_;
};

class Col2Im final : public Operator {
 public:
  explicit Col2Im(Attributes& attributes) : window_(attributes) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims columns = shape_of_rank(io, 0, 3);
    const Dims image = sizes_input(io, 1);
    const Dims block = sizes_input(io, 2);
    const auto too_small = [](Dim size) { return size.is_number() && size.number() < 1; };
    if (image.empty() || image.size() != block.size() || std::any_of(block.begin(), block.end(), too_small))
      fail(ErrorCode::InvalidArgument, "block_shape {} does not fit image_shape {}", block, image);
    window_.expect_axes(image.size());
    Dims shape{columns[0], columns[1] / product(block)};
    for (const Dim size : image) shape.push_back(checked_size(size));
    io.set_shape(0, shape);
    if (differ(shape[1] * product(block), columns[1]) || differ(product(places(image, block)), columns[2])) {
      fail(ErrorCode::InvalidArgument, "the input has shape {}, which is not the blocks {} of an image {}", columns,
           block, image);
    }
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    if (out.type() == ElementType::String) unsupported_type(out.type());
    const ElementType type = is_floating(out.type()) ? out.type() : ElementType::UInt64;
    const Tensor columns = as_type(io, io.input(0), type);
    Tensor sums = type == out.type() ? out : io.temporary(type, out.shape());
    fill_zeros(sums);
    const Scratch<int64_t> targets = find_targets(io, spatial(out.shape()), io.input_ints(2));
    const int64_t pixels = split_at(out.shape(), 1).inner;
    with_type<float, double, uint64_t>(type, [&]<class T>() {
      io.compute().parallel_for(out.size() / pixels, [&](int64_t plane, int /*worker*/) {
        const T* from = columns.data<T>() + plane * targets.size();
        T* to = sums.data<T>() + plane * pixels;
        for (size_t i = 0; i < targets.size(); ++i)
          if (targets[i] >= 0) to[targets[i]] += from[i];
      });
    });
    if (type != out.type()) cpu::convert(sums, out, io.compute());
  }

 private:
  Dims places(const Dims& image, const Dims& block) const {
    Dims counts;
    for (size_t i = 0; i < image.size(); ++i) {
      const Dim room =
          image[i] + window_.pads[i] + window_.pads[image.size() + i] - (block[i] - 1) * window_.dilations[i] - 1;
      if (room.is_number() && room.number() < 0)
        fail(ErrorCode::InvalidArgument, "block_shape {} is larger than the padded image {}", block, image);
      counts.push_back(room / window_.strides[i] + 1);
    }
    return counts;
  }

  // For each element of one channel's columns, its pixel, or -1 in the padding.
  Scratch<int64_t> find_targets(const Call& io, const Shape& image, const Shape& block) const {
    const Shape counts = to_shape(places(to_dims(image), to_dims(block)));
    const int64_t total = element_count(counts);
    Scratch<int64_t> targets = io.compute().scratch<int64_t>(element_count(block) * total);
    io.compute().parallel_ranges(
        element_count(block), cpu::rows_per_grain(total), [&](int64_t tap, int64_t end, int /*worker*/) {
          for (; tap < end; ++tap) {
            const Shape corner = window_.position(tap, block, 0, counts);
            // Each axis in turn multiplies the places that are known, from the back so as not to overwrite them.
            int64_t* own = targets.data() + tap * total;
            own[0] = 0;
            for (int64_t axis = 0, known = 1; axis < std::ssize(image); known *= counts[axis++]) {
              for (int64_t i = known; i-- > 0;) {
                const int64_t outer = own[i];
                for (int64_t place = 0; place < counts[axis]; ++place) {
                  const int64_t at = corner[axis] + place * window_.strides[axis];
                  own[i * counts[axis] + place] =
                      outer >= 0 && at >= 0 && at < image[axis] ? outer * image[axis] + at : -1;
                }
              }
            }
          }
        });
    return targets;
  }

  Window window_;
};

// Samples the patches into columns, and multiplies the weights by them.
class DeformConv final : public Operator {
 public:
  explicit DeformConv(Attributes& attributes)
      : geometry_(attributes, false),
        window_(attributes),
        groups_(attributes.get<int64_t>("group", 1)),
        offset_groups_(attributes.get<int64_t>("offset_group", 1)) {
    if (offset_groups_ < 1) fail(ErrorCode::InvalidModel, "attribute 'offset_group' must be at least 1");
    if (attributes.find<std::string>("auto_pad")) fail(ErrorCode::InvalidModel, "it has no attribute 'auto_pad'");
  }

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, kMask));
    const Dims image = io.shape(0);
    const Dims weights = io.shape(1);
    const Dims shape = geometry_.output_shape(image, weights);
    io.set_shape(0, shape);
    unify(image[1] / offset_groups_ * offset_groups_, image[1], "the channels in whole offset groups and in all");
    const Dim taps = product(weights.begin() + 2, weights.end()) * offset_groups_;
    const auto expect_channels = [&](int index, Dim channels, std::string_view what) {
      const Dims given = shape_of_rank(io, index, io.rank(0));
      for (size_t i = 0; i < given.size(); ++i) unify(given[i], i == 1 ? channels : shape[i], what);
    };
    expect_channels(kOffsets, taps * (io.rank(0) - 2), "the given and the expected size of the offsets");
    if (io.has_input(kMask)) expect_channels(kMask, taps, "the given and the expected size of the mask");
    if (io.has_input(kBias)) unify(shape_of_rank(io, kBias, 1)[0], shape[1], "the numbers of biases and of filters");
  }

  void run(Call& io) const override {
    const Tensor& weights = io.input(1);
    Tensor& out = io.output(0);
    const AxisSplit sizes = split_at(out.shape(), 1);
    const int64_t depth = weights.size() / sizes.length;
    Tensor columns = io.temporary(out.type(), {sizes.outer, groups_, depth, sizes.inner});
    if (io.input(0).size() == 0) {
      fill_zeros(columns);
    } else {
      with_type<float, double>(out.type(), [&]<class T>() { gather(io, out.shape(), columns.data<T>()); });
    }
    MatrixProduct().run(io, weights.reshaped({groups_, sizes.length / groups_, depth}), columns, out);
    if (!io.has_input(kBias)) return;
    Tensor planes = out.reshaped({sizes.outer, sizes.length, sizes.inner});
    cpu::binary(cpu::BinaryOp::Add, planes, io.input(kBias).reshaped({sizes.length, 1}), planes, io.compute());
  }

 private:
  static constexpr int kOffsets = 2;
  static constexpr int kBias = 3;
  static constexpr int kMask = 4;

  template <class T>
  void gather(const Call& io, const Shape& out, T* columns) const {
    constexpr int64_t kPoints = cpu::Sampler<T>::kPoints;
    const Shape image = spatial(io.input(0).shape());
    const Shape kernel = spatial(io.input(1).shape());
    const Shape places = spatial(out);
    const int64_t pixels = element_count(image);
    const int64_t taps = element_count(kernel);
    const int64_t points = element_count(places);
    const int64_t channels = io.input(0).shape()[1] / offset_groups_;
    const T* mask = io.has_input(kMask) ? io.input<T>(kMask) : nullptr;
    io.compute().parallel_for(out[0] * offset_groups_ * taps, [&](int64_t task, int /*worker*/) {
      cpu::Sampler<T> sampler(image, cpu::Interpolation::Linear, cpu::Outside::Zeros, io.compute());
      const T* offsets = io.input<T>(kOffsets) + task * image.size() * points;
      detail::InlineVector<T> coordinates(image.size());
      for (int64_t first = 0; first < points; first += kPoints) {
        io.compute().check_stop();
        const int64_t count = std::min(kPoints, points - first);
        for (int64_t point = first; point < first + count; ++point) {
          const Shape position = window_.position(task % taps, kernel, point, places);
          for (size_t axis = 0; axis < image.size(); ++axis)
            coordinates[axis] = static_cast<T>(position[axis]) + offsets[axis * points + point];
          sampler.place(point - first, coordinates.data(), mask != nullptr ? mask[task * points + point] : 1);
        }
        const int64_t plane = task / taps * channels;
        sampler.read(io.input<T>(0) + plane * pixels, channels, columns + (plane * taps + task % taps) * points + first,
                     taps * points, count);
      }
    });
  }

  ConvGeometry geometry_;
  Window window_;
  int64_t groups_;
  int64_t offset_groups_;
};

}  // namespace

void add_patch_ops(Registry& ops) {
  ops.add<MaxUnpool>("MaxUnpool", since(9)).inputs(2, 3).moves_data();
  ops.add<Col2Im>("Col2Im", since(18)).inputs(3);
  ops.add<DeformConv>("DeformConv", since(19)).inputs(3, 5);
}

}  // namespace whimbrel
