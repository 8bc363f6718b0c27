#include "cpu/conv/winograd_plan.h"

#include <algorithm>
#include <cmath>

#include "cpu/conv/method.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

Spatial expected_output(const ConvSpec& spec, int axes) {
  // Image models trade pixels for channels, so the channels hint at a size that the graph leaves open.
  const double channels = std::sqrt(static_cast<double>(spec.in_channels * spec.out_channels));
  const int64_t guess = axes == 2 ? std::clamp<int64_t>(static_cast<int64_t>(4096 / channels), 8, 64) : 256;
  const Spatial& hint = spec.expected_output;
  return {std::max<int64_t>(hint[0], 1), hint[1] > 0 ? hint[1] : axes == 2 ? guess : 1, hint[2] > 0 ? hint[2] : guess};
}

// In multiply-adds. The weights stream from memory once a run, and most of that overlaps with the arithmetic.
double product_cost(double rows, double weights) {
  const double arithmetic = rows * weights;
  const double memory = weights * 1.75 * static_cast<double>(vector_lanes());
  return std::max(arithmetic, memory) + 0.25 * std::min(arithmetic, memory);
}

// The share of its taps that the direct method computes, if a dilated convolution is padded to keep its size.
double share_outside_padding(const ConvSpec& spec, const Spatial& output) {
  double share = 1;
  for (int axis = 0; axis < 3; ++axis) {
    if (spec.dilations[axis] == 1 || spec.expected_output[axis] == 0) continue;
    int64_t inside = 0;
    for (int64_t tap = 0; tap < spec.kernel[axis]; ++tap)
      inside += std::max<int64_t>(output[axis] - std::abs(tap - spec.kernel[axis] / 2) * spec.dilations[axis], 0);
    share *= static_cast<double>(inside) / static_cast<double>(spec.kernel[axis] * output[axis]);
  }
  return share;
}

std::optional<WinogradPlan> fit(const WinogradForm& form, const Spatial& kernel) {
  if (kernel[0] != 1 || kernel[1] != (form.axes == 2 ? form.taps() : 1) || kernel[2] < 3) return std::nullopt;
  if (kernel[2] <= form.taps()) return WinogradPlan{form, 1};
  if (form.axes == 2 || form.taps() < form.outputs) return std::nullopt;
  return WinogradPlan{form, 1 + divide_up(kernel[2] - form.taps(), form.outputs)};
}

// The weight of a tap in the filter's value at a point, divided by that point's Lagrange denominator.
double point_weight(const WinogradForm& form, int64_t point, int64_t tap) {
  if (point == form.points - 1) return tap == form.taps() - 1 ? 1 : 0;
  const auto value = [&](int64_t i) {
    return i == 0 ? 0 : winograd_pairs(form.points)[(i - 1) / 2] * (i % 2 == 1 ? 1 : -1);
  };
  double weight = std::pow(value(point), tap);
  for (int64_t other = 0; other < form.points - 1; ++other) {
    if (other != point) weight /= value(point) - value(other);
  }
  return weight;
}

}  // namespace

std::optional<WinogradPlan> plan_winograd(const ConvSpec& spec) {
  if (!spec.allow_winograd || spec.transposed || spec.groups != 1 || volume(spec.strides) != 1) return std::nullopt;
  if (spec.in_channels < 16 || spec.out_channels < 16) return std::nullopt;

  // Measured: a value's share of a transform, with its trip through the cache, in multiply-adds.
  constexpr double kTransformCost = 10;
  // The widest layers of a 1-D model hold most of its weights and do little of its work, so they get a leaner form.
  constexpr double kMostAddedWeights = 1.2e6;
  const auto pairs = static_cast<double>(spec.in_channels * round_up(spec.out_channels, vector_lanes()));
  const auto batch = static_cast<double>(std::max<int64_t>(spec.expected_batch, 1));
  std::optional<WinogradPlan> best;
  double best_share = 0.9;
  for (const WinogradForm& form : winograd_forms()) {
    const std::optional<WinogradPlan> plan = fit(form, spec.kernel);
    if (!plan) continue;
    const auto added_taps = static_cast<double>(plan->positions() * plan->segments - volume(spec.kernel));
    if (form.axes == 1 && added_taps * pairs > kMostAddedWeights) continue;
    const Spatial output = expected_output(spec, form.axes);
    const auto tiles_along = [&](int axis, int64_t outputs, int64_t extra) {
      const auto dilation = static_cast<double>(spec.dilations[axis]);
      return (std::ceil(static_cast<double>(output[axis]) / dilation / static_cast<double>(outputs)) +
              static_cast<double>(extra)) *
             dilation;
    };
    const double lines = batch * static_cast<double>(output[0]);
    const double tiles =
        lines * tiles_along(1, form.axes == 2 ? form.outputs : 1, 0) * tiles_along(2, form.outputs, plan->segments - 1);
    const auto positions = static_cast<double>(plan->positions());
    const double cost = product_cost(tiles, positions * static_cast<double>(plan->segments) * pairs) +
                        tiles * positions * static_cast<double>(spec.in_channels + spec.out_channels) * kTransformCost;
    const double direct = product_cost(lines * static_cast<double>(output[1]) * static_cast<double>(output[2]),
                                       static_cast<double>(volume(spec.kernel)) * pairs) *
                          share_outside_padding(spec, output);
    if (cost / direct < best_share) {
      best = plan;
      best_share = cost / direct;
    }
  }
  return best;
}

std::vector<float> filter_transform(const WinogradPlan& plan, const ConvSpec& spec) {
  const WinogradForm& form = plan.form;
  std::vector<float> matrix;
  for (int64_t segment = 0; segment < plan.segments; ++segment) {
    const int64_t length = segment == plan.segments - 1 ? form.taps() : form.outputs;
    for (int64_t position = 0; position < plan.positions(); ++position) {
      for (int64_t tap = 0; tap < volume(spec.kernel); ++tap) {
        const int64_t x = tap % spec.kernel[2] - segment * form.outputs;
        const double along = x >= 0 && x < length ? point_weight(form, position % form.points, x) : 0;
        const double down = form.axes == 2 ? point_weight(form, position / form.points, tap / spec.kernel[2]) : 1;
        matrix.push_back(static_cast<float>(along * down));
      }
    }
  }
  return matrix;
}

// By least squares: Gauss-Jordan elimination of [G'G | G'], whose left part is positive definite.
std::vector<double> inverse_filter_transform(const WinogradPlan& plan, const ConvSpec& spec) {
  const std::vector<float> forward = filter_transform(plan, spec);
  const int64_t taps = volume(spec.kernel);
  const int64_t values = plan.segments * plan.positions();
  std::vector rows(taps, std::vector<double>(taps + values));
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t value = 0; value < values; ++value) {
      const double weight = rows[tap][taps + value] = forward[value * taps + tap];
      for (int64_t other = 0; other < taps && weight != 0; ++other)
        rows[tap][other] += weight * forward[value * taps + other];
    }
  }
  for (int64_t pivot = 0; pivot < taps; ++pivot) {
    for (int64_t row = 0; row < taps; ++row) {
      const double factor = row == pivot ? 0 : rows[row][pivot] / rows[pivot][pivot];
      for (int64_t i = 0; i < taps + values && factor != 0; ++i) rows[row][i] -= factor * rows[pivot][i];
    }
  }
  std::vector<double> inverse;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t value = 0; value < values; ++value) inverse.push_back(rows[tap][taps + value] / rows[tap][tap]);
  }
  return inverse;
}

}  // namespace whimbrel::cpu
