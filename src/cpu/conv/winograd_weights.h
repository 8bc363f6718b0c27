#pragma once

#include <atomic>

#include "base/memory/buffer.h"
#include "cpu/conv/method.h"
#include "cpu/conv/winograd_plan.h"

namespace whimbrel::cpu {

// The output channels that are finished together: a whole number of panels on every CPU.
inline constexpr int64_t kWinogradChunk = 64;

// A filter of one column is transformed along the height. Its plan sees the two axes exchanged.
inline bool is_column_filter(const ConvSpec& spec) { return spec.kernel[2] == 1; }
ConvSpec as_row_filter(ConvSpec spec);

// A filter's values at Winograd's points. Any threads may call it at once.
class WinogradWeights {
 public:
  WinogradWeights(const ConvSpec& spec, const WinogradPlan& plan, const Filters& filters);
  WinogradWeights(const WinogradWeights&) = delete;
  WinogradWeights& operator=(const WinogradWeights&) = delete;
  ~WinogradWeights() { delete plain_.load(); }

  // One packed matrix [segments * in_channels, chunk] for each chunk and position, in the order of use.
  const float* transformed() const { return transformed_.data<float>(); }
  int64_t bytes() const { return static_cast<int64_t>(transformed_.size()); }

  // The filter itself, as [taps * in_channels, out_channels]. Few inputs need it, so it is worked out when one does.
  const float* plain() const;

 private:
  // Where a panel of output channels starts, and how far apart it lies from one position and segment to the next.
  struct Panel {
    int64_t start;
    int64_t position_stride;
    int64_t segment_stride;
  };
  Panel panel_at(int64_t column) const;
  Buffer recover() const;

  ConvSpec spec_;
  WinogradPlan plan_;
  Buffer transformed_;
  mutable std::atomic<const Buffer*> plain_{nullptr};
};

}  // namespace whimbrel::cpu
