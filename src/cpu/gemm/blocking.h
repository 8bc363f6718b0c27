#pragma once

#include <cstdint>

namespace whimbrel::cpu {

// Waking a thread for fewer multiply-adds than this costs more than it saves.
inline constexpr int64_t kLeastTaskWork = int64_t{1} << 17;

// Cuts a product's output into tasks: blocks of rows whose left factor stays in L2, times ranges of panels. How it is
// cut changes no result, so it may depend on the number of threads.
class Blocking {
 public:
  struct Task {
    int64_t row;
    int64_t rows;
    int64_t panel;
    int64_t panels;
  };

  // `rows` and `panels` are positive. `row_floats` is what one more row adds to the cache: the depth, unless rows
  // overlap as in a convolution.
  Blocking(int64_t rows, int64_t panels, int64_t depth, int64_t row_floats, int threads);

  int64_t tasks() const { return row_blocks_ * panel_ranges_; }
  Task task(int64_t index) const;
  int64_t most_rows() const;

 private:
  int64_t rows_;
  int64_t panels_;
  int64_t row_blocks_ = 1;
  int64_t panel_ranges_ = 1;
  int64_t panel_step_ = 1;
  bool by_panels_ = false;
};

}  // namespace whimbrel::cpu
