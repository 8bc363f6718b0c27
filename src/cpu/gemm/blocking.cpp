#include "cpu/gemm/blocking.h"

#include <algorithm>

#include "base/platform/cpu_info.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

// Input and output of a block whose weights stay in cache.
constexpr int64_t kResidentFloats = 8192;
// A run notices its cancellation between tasks. This many multiply-adds take a millisecond or two.
constexpr double kMostTaskWork = 1 << 26;
// Several tasks for each thread, so that one that starts late or runs slowly leaves some to the others. On many threads
// there are fewer for each, since a smaller task reads more of both factors for the same arithmetic.
double most_tasks(int threads) { return std::min(8.0 * threads, 3.0 * threads + 16); }

// For a product of few rows: 32 KiB, which one core reads from memory in about 3 microseconds.
constexpr int64_t kLeastTaskWeights = 8192;

int64_t l2_floats() { return std::clamp<int64_t>(static_cast<int64_t>(cache_sizes().l2), 1 << 18, 1 << 21) / 4; }

}  // namespace

int64_t depth_limit() { return std::clamp<int64_t>(l2_floats() / 6 / panel_width() / 128 * 128, 256, 1024); }

Block sub_block(const Block& block, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  Block part = block;
  part.rows = rows;
  part.columns = columns;
  part.panels += column * block.panel_depth;
  if (block.a.pointers != nullptr) {
    part.a.pointers += row;
  } else {
    part.a.data += row * block.a.stride;
  }
  part.out += row * block.out_stride + column;
  part.epilogue = block.epilogue.at(row, column);
  return part;
}

Blocking::Blocking(const TileShape& tile, int64_t rows, int64_t panels, int64_t depth, int64_t row_floats, int threads)
    : tile_rows_(tile.rows), rows_(rows), panels_(panels) {
  const int64_t columns = panels * tile.columns;
  const int64_t weights = depth * columns;
  const bool weights_stay_cached = weights <= l2_floats() / 2;
  const double work = static_cast<double>(std::max(rows, tile_rows_)) * static_cast<double>(weights);
  fit_cache(columns, row_floats, weights_stay_cached);
  bound_task_length(work);
  if (threads == 1) return;

  auto wanted = static_cast<int64_t>(std::clamp(work / kLeastTaskWork, 1.0, most_tasks(threads)));
  if (rows <= kFewRows && wanted > 1)
    wanted = std::max(wanted, std::min<int64_t>(threads, weights / kLeastTaskWeights));
  // A thread keeps to its share of the larger factor, and reads all of the smaller.
  by_panels_ = columns > rows;
  split_for_threads(wanted, threads, weights_stay_cached);
}

// Chooses the blocks of rows that one thread would.
void Blocking::fit_cache(int64_t columns, int64_t row_floats, bool weights_stay_cached) {
  const int64_t pass_floats = std::clamp<int64_t>(row_floats, 1, depth_limit());
  // Weights that stay in L2 cost nothing to read again, and short blocks then write the output nearly in order.
  // Otherwise a block's rows fill half of L2, so that the weights are read as few times as can be.
  const int64_t short_block = std::clamp<int64_t>(kResidentFloats / (pass_floats + columns) / tile_rows_, 8, 32);
  const int64_t long_block = std::clamp<int64_t>(l2_floats() / 2 / pass_floats / tile_rows_, 8, 64);
  const int64_t block_tiles = weights_stay_cached ? short_block : long_block;
  // One block that is somewhat too large is cheaper than a second pass over the weights.
  row_blocks_ = row_tiles() <= 2 * block_tiles ? 1 : divide_up(row_tiles(), block_tiles);
}

void Blocking::bound_task_length(double work) {
  const double ranges = work / static_cast<double>(row_blocks_) / kMostTaskWork + 1;
  panel_ranges_ = static_cast<int64_t>(std::min(ranges, static_cast<double>(panels_)));
}

void Blocking::split_for_threads(int64_t wanted_tasks, int threads, bool weights_stay_cached) {
  // First the rows, if they are the larger factor, as long as each block repays its pass over the weights.
  const int64_t least_tiles = weights_stay_cached ? 2 : 8;
  if (!by_panels_) row_blocks_ = std::max(row_blocks_, std::min(wanted_tasks, row_tiles() / least_tiles));

  // Then the panels. Few rows are fastest on several panels at a time, but not if that leaves threads idle.
  if (rows_ <= kFewRows) panel_step_ = rows_ == 1 ? 4 : 2;
  while (panel_step_ > 1 && divide_up(panels_, panel_step_) < std::min<int64_t>(wanted_tasks, threads))
    panel_step_ /= 2;
  panel_ranges_ = std::max(panel_ranges_, divide_up(wanted_tasks, row_blocks_));
  panel_ranges_ = std::min(panel_ranges_, divide_up(panels_, panel_step_));

  // If that has given under half the wanted tasks, the rows again, down to two tiles a block.
  row_blocks_ = std::max(row_blocks_, std::min(divide_up(wanted_tasks / 2, panel_ranges_), row_tiles() / 2));
}

Blocking::Task Blocking::task(int64_t index) const {
  const int64_t block = by_panels_ ? index % row_blocks_ : index / panel_ranges_;
  const int64_t range = by_panels_ ? index / row_blocks_ : index % panel_ranges_;
  const int64_t tiles = row_tiles();
  const int64_t row = tiles * block / row_blocks_ * tile_rows_;
  const int64_t end = std::min(rows_, tiles * (block + 1) / row_blocks_ * tile_rows_);
  const int64_t steps = divide_up(panels_, panel_step_);
  const int64_t panel = steps * range / panel_ranges_ * panel_step_;
  return {row, end - row, panel, std::min(panels_, steps * (range + 1) / panel_ranges_ * panel_step_) - panel};
}

int64_t Blocking::most_rows() const { return divide_up(row_tiles(), row_blocks_) * tile_rows_; }

}  // namespace whimbrel::cpu
