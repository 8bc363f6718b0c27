#pragma once

#include "cpu/resize/resize.h"
#include "ops/operator.h"

namespace whimbrel {

struct ResizedAxis {
  int64_t in = 0;
  int64_t out = 0;
  double scale = 1;
  // The region of interest, as fractions of the axis.
  double start = 0;
  double end = 1;

  bool changes() const { return in != out || scale != 1 || start != 0 || end != 1; }
};

// Where each position of a resized axis reads, and with what weights.
class ResizeFilter {
 public:
  template <class T>
  struct Table {
    cpu::AxisTaps<T> taps;
    Scratch<int32_t> sources;
    Scratch<T> weights;
  };

  explicit ResizeFilter(Attributes& attributes);

  bool is_nearest() const { return mode_ == Mode::Nearest; }
  bool crops() const { return mapping_ == Mapping::Crop; }

  Table<float> nearest(const ResizedAxis& axis, const Compute& compute) const;
  // For float and double.
  template <class T>
  Table<T> weighted(const ResizedAxis& axis, const Compute& compute) const;

  // Whether a cropped position lies outside the input.
  bool extrapolates(const ResizedAxis& axis, int64_t position) const;

 private:
  enum class Mode { Nearest, Linear, Cubic };
  enum class Mapping { HalfPixel, Symmetric, PyTorch, AlignCorners, Asymmetric, HalfPixelForNearest, Crop };
  enum class Rounding { PreferFloor, PreferCeil, Floor, Ceil, ByScale };

  template <class Real>
  Real map(const ResizedAxis& axis, int64_t position) const;
  double coordinate(const ResizedAxis& axis, int64_t position, bool precise) const;
  double exact_coordinate(const ResizedAxis& axis, int64_t position) const;

  Mode mode_ = Mode::Nearest;
  Mapping mapping_ = Mapping::Asymmetric;
  Rounding rounding_ = Rounding::ByScale;
  double cubic_slope_ = 0;
  bool exclude_outside_ = false;
  bool antialias_ = false;
};

}  // namespace whimbrel
