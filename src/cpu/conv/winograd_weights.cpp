#include "cpu/conv/winograd_weights.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/threads/denormals.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {

ConvSpec as_row_filter(ConvSpec spec) {
  if (!is_column_filter(spec)) return spec;
  for (Spatial* sizes : {&spec.kernel, &spec.dilations, &spec.expected_output}) std::swap((*sizes)[1], (*sizes)[2]);
  return spec;
}

WinogradWeights::WinogradWeights(const ConvSpec& spec, const WinogradPlan& plan, const Filters& filters)
    : spec_(spec),
      plan_(plan),
      transformed_(plan.positions() * packed_floats(plan.segments * spec.in_channels, spec.out_channels) *
                   sizeof(float)) {
  const int64_t taps = volume(spec.kernel);
  const int64_t channels = spec.in_channels;
  const std::vector<float> transform = filter_transform(plan, as_row_filter(spec));
  const auto transform_panel = [&](int64_t column, std::vector<float>& panel) {
    pack_panels({.source = {filters.address(column * taps * channels), 1, taps * channels},
                 .depth = taps * channels,
                 .columns = std::min(panel_width(), spec.out_channels - column),
                 .column_scales = filters.scales != nullptr ? filters.scales + column : nullptr,
                 .taps = taps,
                 .panels = panel.data(),
                 .panel_depth = taps * channels});
    // Each position's panel is a weighted sum of the taps' panels.
    const Panel place = panel_at(column);
    for (int64_t segment = 0; segment < plan.segments; ++segment) {
      multiply_unpacked({.a = transform.data() + segment * plan.positions() * taps,
                         .a_stride = taps,
                         .b = panel.data(),
                         .b_row_stride = place.segment_stride,
                         .b_column_stride = 1,
                         .rows = plan.positions(),
                         .columns = place.segment_stride,
                         .depth = taps,
                         .out = transformed_.data<float>() + place.start + segment * place.segment_stride,
                         .out_stride = place.position_stride});
    }
  };
  pack_in_parallel(taps * channels, spec.out_channels, panel_width(), filters.compute,
                   [&](int64_t first, int64_t count) {
                     const FlushDenormals flush;
                     std::vector<float> panel(taps * channels * panel_width());
                     for (int64_t column = first; column < first + count; column += panel_width())
                       transform_panel(column, panel);
                   });
}

WinogradWeights::Panel WinogradWeights::panel_at(int64_t column) const {
  const int64_t depth = plan_.segments * spec_.in_channels;
  const int64_t first = column / kWinogradChunk * kWinogradChunk;
  return {(first * plan_.positions() + column - first) * depth,
          packed_floats(depth, std::min(kWinogradChunk, spec_.out_channels - first)),
          packed_floats(spec_.in_channels, std::min(panel_width(), spec_.out_channels - column))};
}

Buffer WinogradWeights::recover() const {
  // What is this much smaller than the filter's largest tap is the rounding error of a 0.
  constexpr double kNoise = 1e-6;
  const std::vector<double> inverse = inverse_filter_transform(plan_, as_row_filter(spec_));
  const int64_t taps = volume(spec_.kernel);
  const int64_t values = plan_.segments * plan_.positions();
  Buffer plain(taps * spec_.in_channels * spec_.out_channels * sizeof(float));
  std::vector<double> filter(taps);
  for (int64_t column = 0; column < spec_.out_channels; ++column) {
    const Panel place = panel_at(column / panel_width() * panel_width());
    for (int64_t channel = 0; channel < spec_.in_channels; ++channel) {
      const float* own =
          transformed() + place.start + channel * (place.segment_stride / spec_.in_channels) + column % panel_width();
      std::ranges::fill(filter, 0);
      for (int64_t value = 0; value < values; ++value) {
        const double weight =
            own[value / plan_.positions() * place.segment_stride + value % plan_.positions() * place.position_stride];
        for (int64_t tap = 0; tap < taps; ++tap) filter[tap] += inverse[tap * values + value] * weight;
      }
      const double noise = kNoise * std::abs(std::ranges::max(filter, {}, [](double tap) { return std::abs(tap); }));
      for (int64_t tap = 0; tap < taps; ++tap) {
        plain.data<float>()[(tap * spec_.in_channels + channel) * spec_.out_channels + column] =
            std::abs(filter[tap]) < noise ? 0 : static_cast<float>(filter[tap]);
      }
    }
  }
  return plain;
}

const float* WinogradWeights::plain() const {
  const Buffer* known = plain_.load();
  if (known != nullptr) return known->data<float>();
  auto made = std::make_unique<const Buffer>(recover());
  return (plain_.compare_exchange_strong(known, made.get()) ? made.release() : known)->data<float>();
}

}  // namespace whimbrel::cpu
