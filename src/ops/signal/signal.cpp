#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "cpu/fft/fft.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// An input that holds one integer, which is `least` or more.
Dim count_input(const Inference& io, int index, std::string_view what, int64_t least = 1) {
  const Dims values = io.ints(index);
  if (values.size() != 1) fail(ErrorCode::InvalidArgument, "{} must be one value, but has {}", what, values.size());
  if (values[0].is_number() && values[0].number() < least)
    fail(ErrorCode::InvalidArgument, "{} is {}, but must be at least {}", what, values[0], least);
  return values[0];
}

void expect_components(const Dims& shape) {
  if (!differ(shape.back(), 1) || !differ(shape.back(), 2)) return;
  fail(ErrorCode::InvalidArgument, "the signal has shape {}, but its last axis must be 1 (real) or 2 (complex)", shape);
}

void transform_input(Call& io, const cpu::FourierTransform& transform, const Tensor* window) {
  if (io.input(0).size() == 0) return fill_zeros(io.output(0));
  with_type<float, double>(io.input(0).type(), [&]<class T>() {
    cpu::fourier_transform<T>(transform, io.input<T>(0), window != nullptr ? window->data<T>() : nullptr,
                              io.output<T>(0), io.compute());
  });
}

class Dft final : public Operator {
 public:
  explicit Dft(Attributes& attributes)
      : inverse_(attributes.get("inverse", false)),
        onesided_(attributes.get("onesided", false)),
        axis_(attributes.opset() < 20 ? attributes.get<int64_t>("axis", 1) : -2) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = shape_of_rank(io, 0, 2, INT_MAX);
    expect_components(shape);
    if (onesided_ && differ(shape.back(), inverse_ ? 2 : 1)) {
      fail(ErrorCode::InvalidArgument, "a one-sided transform takes {} input, but the shape is {}",
           inverse_ ? "complex" : "real", shape);
    }
    const int64_t given = io.has_input(2) ? count_input(io, 2, "the axis", INT64_MIN).number() : axis_;
    const int axis = input_axis(given, io.rank(0));
    if (axis == io.rank(0) - 1) fail(ErrorCode::InvalidArgument, "axis {} holds the parts of complex numbers", given);
    const Dim length = io.has_input(1) ? count_input(io, 1, "dft_length") : default_length(shape[axis]);
    if (length.is_number() && length.number() < 1)
      fail(ErrorCode::InvalidArgument, "axis {} of shape {} is too short to transform", given, shape);
    shape[axis] = onesided_ && !inverse_ ? length / 2 + 1 : length;
    shape.back() = onesided_ && inverse_ ? 1 : 2;
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Shape& shape = io.input(0).shape();
    const int axis = input_axis(io.has_input(2) ? io.input_ints(2)[0] : axis_, io.input(0).rank());
    const auto layout = [&](const Shape& sizes) {
      const AxisSplit split = split_at(sizes, axis);
      return cpu::SignalLayout{split.length * split.inner, sizes.back(), split.inner, split.length, sizes.back() == 2};
    };
    const AxisSplit split = split_at(shape, axis);
    transform_input(io,
                    {.length = io.has_input(1) ? io.input_ints(1)[0] : default_length(shape[axis]).number(),
                     .inverse = inverse_,
                     .outer = split.outer,
                     .inner = split.inner / shape.back(),
                     .in = layout(shape),
                     .out = layout(io.output(0).shape())},
                    nullptr);
  }

 private:
  Dim default_length(Dim size) const { return onesided_ && inverse_ ? (size - 1) * 2 : size; }

  bool inverse_;
  bool onesided_;
  int64_t axis_;
};

// Speech models take the phase of each bin, and exporters spell atan2 as atan(imaginary / real) with a test of
// `imaginary > 0`. That spelling fails at exact zeros, so the transform avoids two kinds of them:
// - Single precision cancels the empty bins of a steady signal to 0, whose phase is NaN. Double precision does not.
// - A negative mean would have the phase -pi, where atan2 gives pi. It gets a trace of a positive imaginary part.
void transform_for_phases(Call& io, const cpu::FourierTransform& transform, const Tensor* window) {
  constexpr double kTrace = 1e-15;
  const Tensor signal = as_type(io, io.input(0), ElementType::Float64);
  const Tensor weights = window != nullptr ? as_type(io, *window, ElementType::Float64) : Tensor();
  Tensor spectrum = io.temporary(ElementType::Float64, io.output_shape(0));
  auto* bins = spectrum.data<double>();
  cpu::fourier_transform(transform, signal.data<double>(), window != nullptr ? weights.data<double>() : nullptr, bins,
                         io.compute());
  for (int64_t first = 0; !transform.in.complex && first < spectrum.size(); first += transform.out.inner) {
    if (bins[first] < 0) bins[first + 1] = -bins[first] * kTrace;
  }
  cpu::convert(spectrum, io.output(0), io.compute());
}

class Stft final : public Operator {
 public:
  explicit Stft(Attributes& attributes) : onesided_(attributes.get("onesided", true)) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    if (io.has_input(kWindow) && io.type(kWindow) != io.type(0))
      fail(ErrorCode::InvalidModel, "the window has type {}, but the signal has {}", io.type(kWindow), io.type(0));
    io.set_shape(0, {Dim::unknown(), Dim::unknown(), Dim::unknown(), 2});
    // Exporters leave out the last axis of a real signal.
    const Dims signal = shape_of_rank(io, 0, 2, 3);
    if (signal.size() == 3) expect_components(signal);
    Dim length = io.has_input(kLength) ? count_input(io, kLength, "frame_length") : signal[1];
    if (io.has_input(kWindow)) {
      const Dim window = shape_of_rank(io, kWindow, 1)[0];
      length = io.has_input(kLength) ? unify(length, window, "frame_length and the window's length") : window;
    }
    if (length == 0 || (length.is_number() && signal[1].is_number() && length.number() > signal[1].number()))
      fail(ErrorCode::InvalidArgument, "a signal of {} samples has no frame of {}", signal[1], length);
    const Dim frames = (signal[1] - length) / count_input(io, kStep, "frame_step") + 1;
    io.set_shape(0, {signal[0], frames, onesided_ ? length / 2 + 1 : length, 2});
  }

  void run(Call& io) const override {
    const Shape& signal = io.input(0).shape();
    const Shape& out = io.output(0).shape();
    const Tensor* window = io.has_input(kWindow) ? &io.input(kWindow) : nullptr;
    const int64_t length = window ? window->size() : io.has_input(kLength) ? io.input_ints(kLength)[0] : signal[1];
    const int64_t parts = signal.size() == 3 ? signal[2] : 1;
    const int64_t step = std::min(io.input_ints(kStep)[0], signal[1]);
    const cpu::FourierTransform transform{.length = length,
                                          .outer = out[0],
                                          .inner = out[1],
                                          .in = {signal[1] * parts, step * parts, parts, length, parts == 2},
                                          .out = {out[1] * out[2] * 2, out[2] * 2, 2, out[2], true}};
    if (io.input(0).type() == ElementType::Float32) return transform_for_phases(io, transform, window);
    transform_input(io, transform, window);
  }

 private:
  static constexpr int kStep = 1;
  static constexpr int kWindow = 2;
  static constexpr int kLength = 3;

  bool onesided_;
};

ElementType output_datatype(Attributes& attributes) {
  const ElementType type = attributes.get("output_datatype", ElementType::Float32);
  if (!is_floating(type) && !is_integer(type))
    fail(ErrorCode::InvalidModel, "attribute 'output_datatype' is {}, but must be a number type", type);
  return type;
}

// a - b cos(x) + c cos(2x) over one turn.
class CosineWindow final : public Operator {
 public:
  using Terms = std::array<double, 3>;

  CosineWindow(Attributes& attributes, Terms terms, bool adjustable = false)
      : terms_(terms), periodic_(attributes.get("periodic", true)), type_(output_datatype(attributes)) {
    if (!adjustable) return;
    terms_[0] = attributes.get("alpha", static_cast<float>(terms[0]));
    terms_[1] = attributes.get("beta", static_cast<float>(terms[1]));
  }

  void infer(Inference& io) const override {
    io.set_type(0, type_);
    io.set_shape(0, {Dim::unknown()});
    io.set_shape(0, {checked_size(count_input(io, 0, "the size", 0))});
  }

  void run(Call& io) const override {
    Tensor values = io.temporary(ElementType::Float64, io.output_shape(0));
    double* data = values.data<double>();
    const auto period = static_cast<double>(periodic_ ? values.size() : values.size() - 1);
    io.compute().parallel_ranges(values.size(), 1024, [&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) {
        const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
        data[i] = terms_[0] - terms_[1] * std::cos(angle) + terms_[2] * std::cos(2 * angle);
      }
    });
    cpu::convert(values, io.output(0), io.compute());
  }

 private:
  Terms terms_;
  bool periodic_;
  ElementType type_;
};

class MelWeightMatrix final : public Operator {
 public:
  explicit MelWeightMatrix(Attributes& attributes) : type_(output_datatype(attributes)) {}

  void infer(Inference& io) const override {
    io.set_type(0, type_);
    io.set_shape(0, {Dim::unknown(), Dim::unknown()});
    io.set_shape(0, {count_input(io, 1, "dft_length") / 2 + 1, checked_size(count_input(io, 0, "num_mel_bins", 0))});
    count_input(io, 2, "sample_rate");
  }

  void run(Call& io) const override {
    Tensor weights = io.temporary(ElementType::Float64, io.output_shape(0));
    fill_zeros(weights);
    const int64_t rows = weights.shape()[0];
    const int64_t bands = weights.shape()[1];
    const double bins_per_hertz =
        (scalar_of<double>(io.input(1), "dft_length") + 1) / scalar_of<double>(io.input(2), "sample_rate");
    const auto lower = scalar_of<double>(io.input(3), "lower_edge_hertz");
    const auto upper = scalar_of<double>(io.input(4), "upper_edge_hertz");
    const auto bad_edges = [&] {
      fail(ErrorCode::InvalidArgument, "the edges {} and {} Hz do not lie in order within the spectrum", lower, upper);
    };
    if (!(lower >= 0 && lower <= upper)) bad_edges();
    // The mel scale is a multiple of log(1 + hertz / 700), and the multiple cancels.
    const double first = std::log1p(lower / 700);
    const double step = (std::log1p(upper / 700) - first) / static_cast<double>(bands + 2);
    const auto bin = [&](int64_t point) {
      const double position = 700 * std::expm1(first + step * static_cast<double>(point)) * bins_per_hertz;
      if (!(position < static_cast<double>(rows))) bad_edges();
      return static_cast<int64_t>(position);
    };
    const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
    for (int64_t band = 0; band < bands; ++band) {
      io.compute().check_stop();
      const int64_t left = bin(band);
      const int64_t peak = bin(band + 1);
      const int64_t right = bin(band + 2);
      double* column = weights.data<double>() + band;
      for (int64_t row = left; row < peak; ++row) column[row * bands] = ratio(row - left, peak - left);
      column[peak * bands] = 1;
      for (int64_t row = peak + 1; row < right; ++row) column[row * bands] = ratio(right - row, right - peak);
    }
    cpu::convert(weights, io.output(0), io.compute());
  }

 private:
  ElementType type_;
};

}  // namespace

void add_signal_ops(Registry& ops) {
  using Terms = CosineWindow::Terms;
  ops.add<Dft>("DFT", since(17)).inputs(1, 2);
  ops.add<Dft>("DFT", since(20)).inputs(1, 3);
  ops.add<Stft>("STFT", since(17)).inputs(2, 4);
  ops.add<CosineWindow>("HannWindow", since(17), Terms{0.5, 0.5, 0});
  ops.add<CosineWindow>("HammingWindow", since(17), Terms{25.0 / 46, 21.0 / 46, 0});
  ops.add<CosineWindow>("HammingWindow", since(29), Terms{0.54, 0.46, 0}, true);
  ops.add<CosineWindow>("BlackmanWindow", since(17), Terms{0.42, 0.5, 0.08});
  ops.add<MelWeightMatrix>("MelWeightMatrix", since(17)).inputs(5).keeps_half();
}

}  // namespace whimbrel
