#pragma once

#include <cstdint>

#include "cpu/gemm/product_kernel.h"

namespace whimbrel::cpu {

// Waking a thread for fewer multiply-adds than this costs more than it saves.
inline constexpr int64_t kLeastTaskWork = int64_t{1} << 17;

// A product of at most so many rows takes as long as reading its weights.
inline constexpr int64_t kFewRows = 2;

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

  // `rows` and `panels` are positive. Sizes count floats, or other words of 4 bytes: `depth` those of one column of the
  // weights, and `row_floats` what one more row adds to the cache, which is less where rows overlap as in a
  // convolution.
  Blocking(const TileShape& tile, int64_t rows, int64_t panels, int64_t depth, int64_t row_floats, int threads);

  int64_t tasks() const { return row_blocks_ * panel_ranges_; }
  Task task(int64_t index) const;
  int64_t most_rows() const;

 private:
  int64_t row_tiles() const { return divide_up(rows_, tile_rows_); }
  void fit_cache(int64_t columns, int64_t row_floats, bool weights_stay_cached);
  void bound_task_length(double work);
  void split_for_threads(int64_t wanted_tasks, int threads, bool weights_stay_cached);

  int64_t tile_rows_;
  int64_t rows_;
  int64_t panels_;
  int64_t row_blocks_ = 1;
  int64_t panel_ranges_ = 1;
  // A range is a multiple of so many panels.
  int64_t panel_step_ = 1;
  // Whether consecutive tasks, which go to one thread, share their panels and not their rows.
  bool by_panels_ = false;
};

}  // namespace whimbrel::cpu
