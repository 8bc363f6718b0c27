#include "cpu/gemm/blocking.h"

#include <algorithm>

#include "base/cpu_info.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {
namespace {

// Input and output of a block whose weights stay in cache.
constexpr int64_t kResidentFloats = 8192;
// A run notices its cancellation between tasks. This many multiply-adds take a millisecond or two.
constexpr double kMostTaskWork = 1 << 26;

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
  if (block.epilogue.bias != nullptr) part.epilogue.bias += column;
  if (block.epilogue.residual != nullptr) part.epilogue.residual += row * block.epilogue.residual_stride + column;
  return part;
}

Blocking::Blocking(int64_t rows, int64_t panels, int64_t depth, int64_t row_floats, int threads)
    : rows_(rows), panels_(panels) {
  const int64_t columns = panels * panel_width();
  const int64_t tiles = divide_up(rows, kTileRows);
  // Weights that stay in L2 cost nothing to read again, and short blocks then write the output nearly in order.
  const bool resident = depth * columns <= l2_floats() / 2;
  const int64_t pass_floats = std::clamp<int64_t>(row_floats, 1, depth_limit());
  const int64_t block_tiles = resident
                                  ? std::clamp<int64_t>(kResidentFloats / (pass_floats + columns) / kTileRows, 8, 32)
                                  : std::clamp<int64_t>(l2_floats() / 2 / pass_floats / kTileRows, 8, 64);
  // One block that is somewhat too large is cheaper than a second pass over the weights.
  row_blocks_ = tiles <= 2 * block_tiles ? 1 : divide_up(tiles, block_tiles);
  const double work = static_cast<double>(std::max(rows, kTileRows)) * static_cast<double>(depth * columns);
  panel_ranges_ = static_cast<int64_t>(
      std::clamp(work / static_cast<double>(row_blocks_) / kMostTaskWork + 1, 1.0, static_cast<double>(panels)));
  if (threads == 1) return;

  const auto wanted = static_cast<int64_t>(std::clamp(work / kLeastTaskWork, 1.0, 8.0 * threads));
  // A thread keeps to its share of the larger factor, and reads all of the smaller.
  by_panels_ = columns > rows;
  if (!by_panels_) row_blocks_ = std::max(row_blocks_, std::min(wanted, tiles / (resident ? 2 : 8)));
  // One or two rows are fastest on several panels at a time.
  if (rows <= 2) panel_step_ = rows == 1 ? 4 : 2;
  panel_ranges_ = std::min(divide_up(panels, panel_step_), std::max(panel_ranges_, divide_up(wanted, row_blocks_)));
  row_blocks_ = std::max(row_blocks_, std::min(divide_up(wanted / 2, panel_ranges_), tiles / 2));
}

Blocking::Task Blocking::task(int64_t index) const {
  const int64_t block = by_panels_ ? index % row_blocks_ : index / panel_ranges_;
  const int64_t range = by_panels_ ? index / row_blocks_ : index % panel_ranges_;
  const int64_t tiles = divide_up(rows_, kTileRows);
  const int64_t row = tiles * block / row_blocks_ * kTileRows;
  const int64_t end = std::min(rows_, tiles * (block + 1) / row_blocks_ * kTileRows);
  const int64_t steps = divide_up(panels_, panel_step_);
  const int64_t panel = steps * range / panel_ranges_ * panel_step_;
  return {row, end - row, panel, std::min(panels_, steps * (range + 1) / panel_ranges_ * panel_step_) - panel};
}

int64_t Blocking::most_rows() const { return divide_up(divide_up(rows_, kTileRows), row_blocks_) * kTileRows; }

}  // namespace whimbrel::cpu
