#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// No image is this large, and a region beyond it would take for ever to sample.
constexpr double kLargestCoordinate = 1 << 24;

// Pools each region of an image to a fixed size.
class RegionOperator : public Operator {
 protected:
  RegionOperator(Attributes& attributes, Ints size)
      : size_(std::move(size)), scale_(attributes.get("spatial_scale", 1.0F)) {
    if (size_.size() != 2 || size_[0] < 1 || size_[1] < 1)
      fail(ErrorCode::InvalidModel, "the output's height and width must be two positive numbers");
  }

  void infer_regions(Inference& io, int64_t columns) const {
    io.set_type(0, common_type(io, 0, 1));
    const Dims regions = shape_of_rank(io, 1, 2);
    unify(regions[1], columns, "the given and the expected length of a region");
    io.set_shape(0, {regions[0], shape_of_rank(io, 0, 4)[1], size_[0], size_[1]});
  }

  template <class T>
  T scaled(T coordinate) const {
    if (std::abs(coordinate * scale_) <= kLargestCoordinate) return coordinate * scale_;
    fail(ErrorCode::InvalidArgument, "a region's coordinate {} is out of range", coordinate);
  }

  // The first channel of an image.
  template <class T>
  static const T* image(const Call& io, double index) {
    const Shape& shape = io.input(0).shape();
    if (!(index >= 0 && index < static_cast<double>(shape[0])) || io.input(0).size() == 0)
      fail(ErrorCode::InvalidArgument, "a region is of image {}, but the images have shape {}", index, shape);
    return io.input<T>(0) + static_cast<int64_t>(index) * shape[1] * shape[2] * shape[3];
  }

  Ints size_;

 private:
  float scale_;
};

class RoiAlign final : public RegionOperator {
 public:
  explicit RoiAlign(Attributes& attributes)
      : RegionOperator(attributes,
                       {attributes.get<int64_t>("output_height", 1), attributes.get<int64_t>("output_width", 1)}),
        averages_(attributes.choice<int>("mode", {"avg", "max"}) == 0),
        half_pixel_(attributes.opset() >= 16 &&
                    attributes.choice<int>("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
        samples_(attributes.get<int64_t>("sampling_ratio", 0)) {
    if (samples_ < 0) fail(ErrorCode::InvalidModel, "attribute 'sampling_ratio' is negative");
  }

  void infer(Inference& io) const override {
    infer_regions(io, 4);
    unify(io.shape(1)[0], shape_of_rank(io, 2, 1)[0], "the numbers of regions and of batch indices");
  }

  void run(Call& io) const override {
    const Tensor batches = index_input(io, 2);
    Tensor& out = io.output(0);
    with_type<float, double>(out.type(), [&]<class T>() {
      io.compute().parallel_for(batches.size(), [&](int64_t region, int /*worker*/) {
        pool(io, image<T>(io, static_cast<double>(batches.data<int64_t>()[region])), io.input<T>(1) + 4 * region,
             out.data<T>() + region * (out.size() / batches.size()));
      });
    });
  }

 private:
  // Channels that share one pass over the points.
  static constexpr int kTogether = 8;
  template <class T>
  using Group = std::array<T, kTogether>;

  // The two neighbours of a point along one axis. Both weights are zero outside the image.
  template <class T>
  struct Point {
    int64_t low;
    int64_t high;
    T low_weight;
    T high_weight;
  };

  // The same number of points for each bin.
  template <class T>
  Scratch<Point<T>> place(T first, T last, int64_t bins, int64_t size, int64_t stride, const Compute& compute) const {
    const T shift = half_pixel_ ? 0.5 : 0;
    const T start = scaled(first) - shift;
    const T extent = scaled(last) - shift - start;
    const T bin = (half_pixel_ ? extent : std::max<T>(extent, 1)) / static_cast<T>(bins);
    const int64_t each = samples_ > 0 ? samples_ : static_cast<int64_t>(std::max<T>(std::ceil(bin), 0));
    Scratch<Point<T>> points = compute.scratch<Point<T>>(element_count({bins, each}));
    for (int64_t i = 0; i < bins * each; ++i) {
      const int64_t index = i / each;
      const T x =
          start + static_cast<T>(index) * bin + (static_cast<T>(i % each) + T{0.5}) * bin / static_cast<T>(each);
      const T inside = std::clamp<T>(x, 0, static_cast<T>(size - 1));
      const int64_t low = std::min(static_cast<int64_t>(inside), size - 1);
      const T fraction = inside - static_cast<T>(low);
      points[i] = {low * stride, std::min(low + 1, size - 1) * stride, 1 - fraction, fraction};
      if (x < -1 || x > static_cast<T>(size)) points[i] = {};
    }
    return points;
  }

  template <class T>
  void pool(const Call& io, const T* plane, const T* region, T* out) const {
    const Shape& shape = io.input(0).shape();
    const Scratch<Point<T>> rows = place(region[1], region[3], size_[0], shape[2], shape[3], io.compute());
    const Scratch<Point<T>> columns = place(region[0], region[2], size_[1], shape[3], 1, io.compute());
    const size_t high = rows.size() / size_[0];
    const size_t wide = columns.size() / size_[1];
    const int64_t bins = size_[0] * size_[1];
    for (int64_t channel = 0; channel < shape[1]; channel += kTogether) {
      // The last group repeats its last channel.
      const int64_t count = std::min<int64_t>(kTogether, shape[1] - channel);
      Group<const T*> planes;
      for (int64_t k = 0; k < kTogether; ++k)
        planes[k] = plane + (channel + std::min(k, count - 1)) * shape[2] * shape[3];
      for (int64_t y = 0; y < size_[0]; ++y) {
        for (int64_t x = 0; x < size_[1]; ++x) {
          const Group<T> values =
              (averages_ ? pool_bin<T, true> : pool_bin<T, false>)(planes, rows.span().subspan(y * high, high),
                                                                   columns.span().subspan(x * wide, wide),
                                                                   io.compute());
          for (int64_t k = 0; k < count; ++k) out[(channel + k) * bins + y * size_[1] + x] = values[k];
        }
      }
    }
  }

  template <class T, bool kAverages>
  static Group<T> pool_bin(const Group<const T*>& planes, std::span<Point<T>> rows, std::span<Point<T>> columns,
                           const Compute& compute) {
    Group<T> results{};
    if (rows.empty() || columns.empty()) return results;
    if (!kAverages) results.fill(std::numeric_limits<T>::lowest());
    const T share = kAverages ? 1 / static_cast<T>(rows.size() * columns.size()) : 1;
    for (const Point<T>& y : rows) {
      if (rows.size() * columns.size() > 256) compute.check_stop();
      for (const Point<T>& x : columns) {
        const auto corner = [&](T weight, int64_t offset) __attribute__((always_inline)) {
#pragma GCC unroll 8
          for (int k = 0; k < kTogether; ++k) {
            // ONNX takes the largest of the weighted corners, and not of their sums.
            results[k] =
                kAverages ? results[k] + weight * planes[k][offset] : std::max(results[k], weight * planes[k][offset]);
          }
        };
        corner(share * y.low_weight * x.low_weight, y.low + x.low);
        corner(share * y.low_weight * x.high_weight, y.low + x.high);
        corner(share * y.high_weight * x.low_weight, y.high + x.low);
        corner(share * y.high_weight * x.high_weight, y.high + x.high);
      }
    }
    return results;
  }

  bool averages_;
  bool half_pixel_;
  int64_t samples_;
};

class MaxRoiPool final : public RegionOperator {
 public:
  explicit MaxRoiPool(Attributes& attributes) : RegionOperator(attributes, attributes.require<Ints>("pooled_shape")) {}

  void infer(Inference& io) const override { infer_regions(io, 5); }

  void run(Call& io) const override {
    const Shape& shape = io.input(0).shape();
    Tensor& result = io.output(0);
    with_type<float, double>(result.type(), [&]<class T>() {
      io.compute().parallel_for(result.shape()[0] * shape[1], [&](int64_t index, int /*worker*/) {
        const T* region = io.input<T>(1) + index / shape[1] * 5;
        const T* plane = image<T>(io, region[0]) + index % shape[1] * shape[2] * shape[3];
        T* out = result.data<T>() + index * size_[0] * size_[1];
        for (int64_t bin = 0; bin < size_[0] * size_[1]; ++bin) {
          const Range rows = range(scaled(region[2]), scaled(region[4]), bin / size_[1], size_[0], shape[2]);
          const Range columns = range(scaled(region[1]), scaled(region[3]), bin % size_[1], size_[1], shape[3]);
          T largest = rows.begin < rows.end && columns.begin < columns.end ? std::numeric_limits<T>::lowest() : 0;
          for (int64_t y = rows.begin; y < rows.end; ++y)
            for (int64_t x = columns.begin; x < columns.end; ++x) largest = std::max(largest, plane[y * shape[3] + x]);
          out[bin] = largest;
        }
      });
    });
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  static Range range(double first, double last, int64_t bin, int64_t bins, int64_t size) {
    const int64_t start = std::llround(first);
    const float step =
        static_cast<float>(std::max<int64_t>(std::llround(last) - start + 1, 1)) / static_cast<float>(bins);
    const auto inside = [&](float offset) {
      return std::clamp<int64_t>(start + static_cast<int64_t>(offset), 0, size);
    };
    return {inside(static_cast<float>(bin) * step), inside(std::ceil(static_cast<float>(bin + 1) * step))};
  }
};

}  // namespace

void add_region_ops(Registry& ops) {
  ops.add<RoiAlign>("RoiAlign", since(10)).inputs(3);
  ops.add<MaxRoiPool>("MaxRoiPool", since(1)).inputs(2);
}

}  // namespace whimbrel
