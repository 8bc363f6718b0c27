#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/conv/conv.h"
#include "cpu/conv/winograd_transform.h"

namespace whimbrel::cpu {

// A 1-D filter longer than the form's is cut into segments that start a tile apart. Segment s of one tile then reads
// the transformed input of the tile s further on, and the products are summed before the output transform.
struct WinogradPlan {
  WinogradForm form;
  int64_t segments;

  int64_t positions() const { return form.axes == 2 ? form.points * form.points : form.points; }
};

// The cheapest form for the expected output size, if any is clearly cheaper than the direct method.
std::optional<WinogradPlan> plan_winograd(const ConvSpec& spec);

// The matrix [segments, positions, taps] that takes a filter to its values at the points.
std::vector<float> filter_transform(const WinogradPlan& plan, const ConvSpec& spec);

// The matrix [taps, segments, positions] that takes those values back to the filter.
std::vector<double> inverse_filter_transform(const WinogradPlan& plan, const ConvSpec& spec);

}  // namespace whimbrel::cpu
