#include "ops/vision/resize_filter.h"

#include <algorithm>
#include <cmath>

#include "cpu/resize/cubic.h"

namespace whimbrel {
namespace {

// Beyond this, float32 cannot tell the halves of a position apart.
constexpr int64_t kLongAxis = int64_t{1} << 22;
constexpr int64_t kGrain = 2048;

// A NaN gives `low`.
double bounded(double value, double low, double high) { return value > low ? std::min(value, high) : low; }

}  // namespace

ResizeFilter::ResizeFilter(Attributes& attributes) {
  if (attributes.opset() < 11) {
    // Upsample first spelt it "bilinear".
    if (attributes.choice<int>("mode", {"nearest", "linear", "bilinear"}) != 0) mode_ = Mode::Linear;
    return;
  }
  mode_ = attributes.choice<Mode>("mode", {"nearest", "linear", "cubic"});
  mapping_ = attributes.choice<Mapping>("coordinate_transformation_mode",
                                        {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                         "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  rounding_ = attributes.choice<Rounding>("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  cubic_slope_ = attributes.get("cubic_coeff_a", -0.75F);
  exclude_outside_ = attributes.get("exclude_outside", false);
  antialias_ = attributes.opset() >= 18 && attributes.get("antialias", false);
}

template <class Real>
[[gnu::always_inline]] inline Real ResizeFilter::map(const ResizedAxis& axis, int64_t position) const {
  const auto x = static_cast<Real>(position);
  const auto in = static_cast<Real>(axis.in);
  const auto out = static_cast<Real>(axis.out);
  const auto scale = static_cast<Real>(axis.scale);
  const auto start = static_cast<Real>(axis.start);
  const auto end = static_cast<Real>(axis.end);
  const Real half = 0.5;
  switch (mapping_) {
    case Mapping::HalfPixel:
      return (x + half) / scale - half;
    case Mapping::Symmetric:
      return in / 2 * (1 - out / (scale * in)) + (x + half) / scale - half;
    case Mapping::PyTorch:
      return axis.out > 1 ? (x + half) / scale - half : 0;
    case Mapping::AlignCorners:
      return axis.out > 1 ? x * (in - 1) / (out - 1) : 0;
    case Mapping::Asymmetric:
      return x / scale;
    case Mapping::HalfPixelForNearest:
      return (x + half) / scale;
    case Mapping::Crop:
      break;
  }
  return axis.out > 1 ? start * (in - 1) + x * (end - start) * (in - 1) / (out - 1) : half * (start + end) * (in - 1);
}

// Models are trained and checked with float32 coordinates.
[[gnu::always_inline]] inline double ResizeFilter::coordinate(const ResizedAxis& axis, int64_t position,
                                                              bool precise) const {
  return precise || std::max(axis.in, axis.out) > kLongAxis ? map<double>(axis, position) : map<float>(axis, position);
}

// Where the scale is the ratio of the sizes, a coordinate is a fraction of integers. One division rounds it once, so
// that a tie between two neighbours comes out as one.
double ResizeFilter::exact_coordinate(const ResizedAxis& axis, int64_t position) const {
  const auto x = static_cast<double>(position);
  const auto in = static_cast<double>(axis.in);
  const auto out = static_cast<double>(axis.out);
  if (mapping_ == Mapping::AlignCorners) return map<double>(axis, position);
  if (mapping_ == Mapping::Crop || static_cast<float>(out / in) != static_cast<float>(axis.scale))
    return coordinate(axis, position, false);
  if (mapping_ == Mapping::Asymmetric) return x * in / out;
  if (mapping_ == Mapping::PyTorch && axis.out == 1) return 0;
  return ((2 * x + 1) * in - (mapping_ == Mapping::HalfPixelForNearest ? 0 : out)) / (2 * out);
}

bool ResizeFilter::extrapolates(const ResizedAxis& axis, int64_t position) const {
  const double x = coordinate(axis, position, false);
  return !(x >= 0 && x <= static_cast<double>(axis.in - 1));
}

ResizeFilter::Table<float> ResizeFilter::nearest(const ResizedAxis& axis, const Compute& compute) const {
  Table<float> table{.sources = compute.scratch<int32_t>(axis.out)};
  // The fraction above which a coordinate rounds up.
  const bool up = rounding_ == Rounding::Ceil || (rounding_ == Rounding::ByScale && axis.scale < 1);
  const double threshold = rounding_ == Rounding::PreferFloor  ? 0.5
                           : rounding_ == Rounding::PreferCeil ? std::nextafter(0.5, 0.0)
                           : up                                ? 0
                                                               : 1;
  int32_t* sources = table.sources.data();
  compute.parallel_ranges(axis.out, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
    const ResizedAxis local = axis;
    for (int64_t p = begin; p < end; ++p) {
      const double x = bounded(exact_coordinate(local, p), 0, static_cast<double>(local.in - 1));
      const auto below = static_cast<int32_t>(x);
      sources[p] = below + (x - below > threshold ? 1 : 0);
    }
  });
  table.taps = {axis.out, 1, table.sources.data(), nullptr, !crops()};
  return table;
}

template <class T>
ResizeFilter::Table<T> ResizeFilter::weighted(const ResizedAxis& axis, const Compute& compute) const {
  // Antialiasing stretches the filter over all the inputs that one output stands for.
  const double density = antialias_ ? std::min(axis.scale, 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((mode_ == Mode::Cubic ? 2 : 1) / density));
  const int64_t entries = element_count({2 * reach, axis.out});
  Table<T> table{.sources = compute.scratch<int32_t>(entries), .weights = compute.scratch<T>(entries)};
  int32_t* sources = table.sources.data();
  T* weights = table.weights.data();
  const bool normalizes = exclude_outside_ || antialias_;
  compute.parallel_ranges(axis.out, kGrain, [&](int64_t begin, int64_t end, int /*worker*/) {
    const ResizedAxis local = axis;
    const auto last = static_cast<double>(local.in - 1);
    if (mode_ == Mode::Linear && !normalizes) {
      for (int64_t p = begin; p < end; ++p) {
        const double x = bounded(coordinate(local, p, std::is_same_v<T, double>), 0, last);
        const auto below = static_cast<int32_t>(x);
        sources[p] = below;
        sources[local.out + p] = below + (below < last ? 1 : 0);
        weights[local.out + p] = static_cast<T>(x - below);
        weights[p] = 1 - weights[local.out + p];
      }
      return;
    }
    for (int64_t p = begin; p < end; ++p) {
      const double x = bounded(coordinate(local, p, std::is_same_v<T, double>), -1, last + 1);
      // x + 1 is not negative, so the cast rounds down.
      int64_t source = static_cast<int64_t>(x + 1) - reach;
      double total = 0;
      for (int64_t at = p; at < entries; at += local.out, ++source) {
        const double distance = std::abs(static_cast<double>(source) - x) * density;
        double weight = mode_ == Mode::Cubic ? cpu::cubic_weight(distance, cubic_slope_) : std::max(1 - distance, 0.0);
        if (exclude_outside_ && (source < 0 || source >= local.in)) weight = 0;
        sources[at] = static_cast<int32_t>(std::clamp<int64_t>(source, 0, local.in - 1));
        weights[at] = static_cast<T>(weight);
        total += weight;
      }
      if (!normalizes || total == 0) continue;
      for (int64_t at = p; at < entries; at += local.out) weights[at] = static_cast<T>(weights[at] / total);
    }
  });
  table.taps = {axis.out, 2 * reach, table.sources.data(), table.weights.data(), !crops()};
  return table;
}

template ResizeFilter::Table<float> ResizeFilter::weighted(const ResizedAxis&, const Compute&) const;
template ResizeFilter::Table<double> ResizeFilter::weighted(const ResizedAxis&, const Compute&) const;

}  // namespace whimbrel
