#include <algorithm>
#include <numeric>

#include "cpu/move/walk.h"
#include "cpu/resize/image_sampler.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

class GridSample final : public Operator {
 public:
  explicit GridSample(Attributes& attributes)
      : align_corners_(attributes.get("align_corners", false)),
        interpolation_(attributes.opset() < 20
                           ? attributes.choice<cpu::Interpolation>("mode", {"bilinear", "nearest", "bicubic"})
                           : attributes.choice<cpu::Interpolation>("mode", {"linear", "nearest", "cubic"})),
        outside_(attributes.choice<cpu::Outside>("padding_mode", {"zeros", "border", "reflection"})) {
    if (align_corners_ && outside_ == cpu::Outside::ReflectEdges) outside_ = cpu::Outside::ReflectCentres;
  }

  void infer(Inference& io) const override {
    if (io.type(0) == ElementType::String) unsupported_type(io.type(0));
    io.set_type(0, io.type(0));
    if (!is_floating(io.type(1))) fail(ErrorCode::InvalidModel, "the grid has type {}, but must be floats", io.type(1));
    const Dims image = shape_of_rank(io, 0, 3, 2 + kMostAxes);
    const Dims grid = shape_of_rank(io, 1, io.rank(0));
    unify(grid.back(), io.rank(0) - 2, "the grid's last size and the number of spatial axes");
    Dims shape{unify(image[0], grid[0], "the batch sizes"), image[1]};
    shape.append(grid.begin() + 1, grid.end() - 1);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    Tensor& out = io.output(0);
    if (io.input(0).size() == 0) fail(ErrorCode::InvalidArgument, "cannot sample the shape {}", io.input(0).shape());
    if (out.type() == ElementType::Float32) return sample<float>(io, out);
    Tensor wide = io.temporary(ElementType::Float64, out.shape());
    sample<double>(io, wide);
    cpu::convert(wide, out, io.compute());
  }

 private:
  static constexpr int kMostAxes = 6;

  template <class T>
  void sample(const Call& io, Tensor& out) const {
    constexpr int64_t kPoints = cpu::Sampler<T>::kPoints;
    const Tensor images = as_type(io, io.input(0), out.type());
    const Tensor grid = as_type(io, io.input(1), out.type());
    const Shape image(images.shape().begin() + 2, images.shape().end());
    const auto axes = static_cast<int64_t>(image.size());
    const int64_t pixels = element_count(image);
    const int64_t channels = out.shape()[1];
    const int64_t points = split_at(out.shape(), 1).inner;
    const int64_t blocks = (points + kPoints - 1) / kPoints;
    const int64_t grain = cpu::rows_per_grain(kPoints * (channels + 16));
    io.compute().parallel_ranges(out.shape()[0] * blocks, grain, [&](int64_t task, int64_t end, int /*worker*/) {
      cpu::Sampler<T> sampler(image, interpolation_, outside_, io.compute());
      for (; task < end; ++task) {
        const int64_t batch = task / blocks;
        const int64_t first = task % blocks * kPoints;
        const int64_t count = std::min(kPoints, points - first);
        const T* given = grid.data<T>() + (batch * points + first) * axes;
        for (int64_t point = 0; point < count; ++point) {
          T coordinates[kMostAxes];
          // The grid lists the innermost axis first.
          for (int64_t axis = axes; axis-- > 0; ++given) {
            const auto size = static_cast<T>(image[axis]);
            coordinates[axis] = align_corners_ ? (*given + 1) / 2 * (size - 1) : ((*given + 1) * size - 1) / 2;
          }
          sampler.place(point, coordinates);
        }
        const int64_t plane = batch * channels;
        sampler.read(images.data<T>() + plane * pixels, channels, out.data<T>() + plane * points + first, points,
                     count);
      }
    });
  }

  bool align_corners_;
  cpu::Interpolation interpolation_;
  cpu::Outside outside_;
};

class AffineGrid final : public Operator {
 public:
  explicit AffineGrid(Attributes& attributes) : align_corners_(attributes.get("align_corners", false)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims theta = shape_of_rank(io, 0, 3);
    const Dims size = sizes_input(io, 1);
    const int64_t axes = static_cast<int64_t>(size.size()) - 2;
    if ((axes != 2 && axes != 3) || differ(theta[1], axes) || differ(theta[2], axes + 1))
      fail(ErrorCode::InvalidArgument, "theta has shape {}, which does not fit the size {}", theta, size);
    Dims shape{unify(size[0], theta[0], "the batch sizes")};
    for (int64_t axis = 0; axis < axes; ++axis) shape.push_back(checked_size(size[2 + axis]));
    shape.push_back(axes);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Shape& shape = io.output(0).shape();
    const int64_t axes = shape.back();
    with_type<float, double>(io.input(0).type(), [&]<class T>() {
      T* out = io.output<T>(0);
      const int64_t width = shape[axes];
      const Scratch<double> xs = io.compute().scratch<double>(width);
      for (int64_t x = 0; x < width; ++x) xs[x] = normalized(x, width);
      const int64_t lines = io.output(0).size() / axes / width;
      io.compute().parallel_ranges(
          lines, cpu::rows_per_grain(width * axes), [&](int64_t line, int64_t end, int /*worker*/) {
            for (; line < end; ++line) {
              double position[4] = {0, 1, 1, 1};
              int64_t rest = line;
              for (int64_t i = 1; i < axes; rest /= shape[axes - i], ++i)
                position[i] = normalized(rest % shape[axes - i], shape[axes - i]);
              const T* theta = io.input<T>(0) + rest * axes * (axes + 1);
              for (int64_t row = 0; row < axes; ++row, theta += axes + 1) {
                const double slope = theta[0];
                const double offset = std::inner_product(theta + 1, theta + axes + 1, position + 1, 0.0);
                T* to = out + line * width * axes + row;
                for (int64_t x = 0; x < width; ++x) to[x * axes] = static_cast<T>(slope * xs[x] + offset);
              }
            }
          });
    });
  }

 private:
  double normalized(int64_t index, int64_t size) const {
    if (!align_corners_) return static_cast<double>(2 * index + 1) / static_cast<double>(size) - 1;
    return size > 1 ? static_cast<double>(2 * index) / static_cast<double>(size - 1) - 1 : -1;
  }

  bool align_corners_;
};

}  // namespace

void add_grid_ops(Registry& ops) {
  ops.add<GridSample>("GridSample", since(16)).inputs(2);
  ops.add<AffineGrid>("AffineGrid", since(20)).inputs(2);
}

}  // namespace whimbrel
