// Winograd convolution: a block of tiles is transformed, multiplied by one matrix for each position in the tile, and
// transformed back while it is still in cache. The transforms mix all of a tile's inputs, so a tile with a value that
// is huge or not finite is computed directly instead.
#include <algorithm>
#include <numeric>
#include <vector>

#include "base/platform/cpu_info.h"
#include "base/threads/denormals.h"
#include "cpu/conv/method.h"
#include "cpu/conv/winograd_weights.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"

namespace whimbrel::cpu {
namespace {

// The tiles along one axis. A dilated convolution is `dilation` interleaved dense ones, whose tiles take turns.
struct TileAxis {
  int64_t outputs;  // Of one tile.
  int64_t points;
  int64_t dilation;
  int64_t pad;
  int64_t in_size;
  int64_t out_size;
  int64_t tiles;
  int64_t in_step;  // From one position to the next, in pixels.
  int64_t out_step;

  int64_t start(int64_t tile) const {
    return dilation == 1 ? tile * outputs : tile / dilation * outputs * dilation + tile % dilation;
  }

  uint32_t inputs_inside(int64_t start) const {
    int64_t x = start - pad;
    if (x >= 0 && x + (points - 1) * dilation < in_size) return ~0U;
    uint32_t bits = 0;
    for (int64_t i = 0; i < points; ++i, x += dilation) bits |= static_cast<uint32_t>(x >= 0 && x < in_size) << i;
    return bits;
  }

  int64_t outputs_inside(int64_t start) const {
    return start + (outputs - 1) * dilation < out_size ? outputs
                                                       : std::max<int64_t>(divide_up(out_size - start, dilation), 0);
  }
};

// One matrix for each position, with a row for each tile.
struct PointMatrices {
  float* data;
  int64_t stride;
  // For transformed inputs: false for a tile with a huge value, an infinity or a NaN, which is computed directly.
  bool* is_transformable = nullptr;
};

// An odd number of cache lines apart, the matrices fall into different cache sets.
int64_t matrix_stride(int64_t rows, int64_t columns) { return round_up(rows * columns, 32) + 16; }

class WinogradRun {
 public:
  WinogradRun(const ConvSpec& spec, const WinogradPlan& plan, const WinogradWeights& weights, const ConvCall& call)
      : spec_(spec),
        plan_(plan),
        weights_(weights),
        call_(call),
        down_(tile_axis(is_column_filter(spec) ? 2 : 1, plan.form.axes == 2, 0)),
        along_(tile_axis(is_column_filter(spec) ? 1 : 2, true, plan.segments - 1)),
        tiles_(call.shape.batch * call.shape.output[0] * down_.tiles * along_.tiles),
        overlap_((plan.segments - 1) * along_.dilation),
        row_floats_(round_up(spec.in_channels, vector_lanes())),
        chunk_floats_(std::min(kWinogradChunk, round_up(spec.out_channels, vector_lanes()))),
        chunks_(divide_up(spec.out_channels, kWinogradChunk)) {}

  void run(Compute& compute) {
    const auto zeros = compute.scratch<float>(row_floats_);
    std::fill_n(zeros.data(), row_floats_, 0.0F);
    zeros_ = zeros.data();
    // A block's inputs and products should share L2, but each block reads all the weights, so it must not be tiny.
    const int64_t tile_bytes = plan_.positions() * (row_floats_ + chunk_floats_) * 4;
    const int64_t fitting = static_cast<int64_t>(cache_sizes().l2) / 2 / tile_bytes / float_tile().rows;
    const int64_t block = std::clamp<int64_t>(fitting, row_floats_ >= 128 ? 8 : 4, 16) * float_tile().rows;
    if (tiles_ > block * std::max(compute.threads() * 3 / 2, 2)) {
      run_blocks(block, compute);
    } else {
      run_stages(block, compute);
    }
  }

 private:
  TileAxis tile_axis(int axis, bool transformed, int64_t extra) const {
    const ConvShape& shape = call_.shape;
    const int64_t outputs = transformed ? plan_.form.outputs : 1;
    const int64_t dilation = transformed ? spec_.dilations[axis] : 1;
    return {outputs,
            transformed ? plan_.form.points : 1,
            dilation,
            shape.pads[axis],
            shape.input[axis],
            shape.output[axis],
            (divide_up(shape.output[axis], outputs * dilation) + extra) * dilation,
            axis == 2 ? 1 : shape.input[2],
            axis == 2 ? 1 : shape.output[2]};
  }

  // The first tile of a block; blocks are whole register tiles, and as equal as that allows.
  int64_t block_start(int64_t index, int64_t blocks) const {
    return std::min(tiles_, divide_up(tiles_, float_tile().rows) * index / blocks * float_tile().rows);
  }

  int64_t longest_block(int64_t blocks) const {
    return divide_up(divide_up(tiles_, float_tile().rows), blocks) * float_tile().rows;
  }

  // Many tiles: each thread takes a block through all three steps.
  void run_blocks(int64_t block, Compute& compute) const {
    const int64_t blocks = round_up(divide_up(tiles_, block), compute.threads());
    const int64_t in_stride = matrix_stride(longest_block(blocks) + overlap_, row_floats_);
    const int64_t out_stride = matrix_stride(longest_block(blocks), chunk_floats_);
    const int64_t floats = plan_.positions() * (in_stride + out_stride);
    const auto memory = compute.scratch<float>(floats * compute.threads());
    const int64_t rows = longest_block(blocks) + overlap_;
    const auto is_transformable = compute.scratch<bool>(round_up(rows, kAlignment) * compute.threads());
    compute.parallel_for(blocks, [&](int64_t index, int worker) {
      const FlushDenormals flush;
      const PointMatrices inputs{memory.data() + worker * floats, in_stride,
                                 is_transformable.data() + worker * round_up(rows, kAlignment)};
      const PointMatrices products{inputs.data + plan_.positions() * in_stride, out_stride};
      const int64_t begin = block_start(index, blocks);
      const int64_t end = block_start(index + 1, blocks);
      transform_inputs(begin, end + overlap_, inputs);
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) finish(begin, end, chunk, inputs, products);
    });
  }

  // Few tiles: the threads share the transformed input, and each reads only its part of the weights.
  void run_stages(int64_t block, Compute& compute) const {
    const int64_t in_stride = matrix_stride(tiles_ + overlap_, row_floats_);
    const auto inputs = compute.scratch<float>(plan_.positions() * in_stride);
    const auto is_transformable = compute.scratch<bool>(tiles_ + overlap_);
    const int64_t grain = divide_up(kLeastTaskWork / 8, plan_.positions() * row_floats_);
    compute.parallel_ranges(tiles_ + overlap_, grain, [&](int64_t begin, int64_t end, int /*worker*/) {
      const FlushDenormals flush;
      transform_inputs(begin, end, {inputs.data() + begin * row_floats_, in_stride, is_transformable.data() + begin});
    });
    const PointMatrices all{inputs.data(), in_stride, is_transformable.data()};
    // Blocks of under four register tiles would spend their time on reading the weights again.
    const bool has_few_chunks = chunks_ * divide_up(tiles_, 4 * float_tile().rows) < compute.threads() / 2;
    has_few_chunks ? finish_by_positions(all, compute) : finish_by_chunks(block, all, compute);
  }

  PointMatrices from_tile(const PointMatrices& inputs, int64_t tile) const {
    return {inputs.data + tile * row_floats_, inputs.stride, inputs.is_transformable + tile};
  }

  // A task takes a chunk of the output channels through its products and the output transform.
  void finish_by_chunks(int64_t block, const PointMatrices& inputs, Compute& compute) const {
    // Too few chunks to share out evenly are split by tiles as well.
    const int64_t threads = compute.threads();
    const int64_t splits = chunks_ >= 3 * threads ? 1 : threads / std::gcd(threads, chunks_);
    const int64_t blocks =
        std::min(round_up(divide_up(tiles_, 2 * block), splits), divide_up(tiles_, float_tile().rows));
    const int64_t out_stride = matrix_stride(longest_block(blocks), chunk_floats_);
    const auto products = compute.scratch<float>(plan_.positions() * out_stride * threads);
    compute.parallel_for(chunks_ * blocks, [&](int64_t index, int worker) {
      const FlushDenormals flush;
      const int64_t begin = block_start(index % blocks, blocks);
      finish(begin, block_start(index % blocks + 1, blocks), index / blocks, from_tile(inputs, begin),
             {products.data() + worker * plan_.positions() * out_stride, out_stride});
    });
  }

  // For many threads: a task is the product of one position and chunk, and the output transform is a loop of its own.
  void finish_by_positions(const PointMatrices& inputs, Compute& compute) const {
    const int64_t positions = plan_.positions();
    const int64_t out_stride = matrix_stride(tiles_, chunk_floats_);
    const auto products = compute.scratch<float>(chunks_ * positions * out_stride);
    const auto products_of = [&](int64_t chunk, int64_t tile) {
      return PointMatrices{&products[chunk * positions * out_stride + tile * chunk_floats_], out_stride};
    };
    const int64_t blocks =
        std::min(divide_up(2 * compute.threads(), chunks_ * positions), divide_up(tiles_, 2 * float_tile().rows));
    compute.parallel_for(chunks_ * positions * blocks, [&](int64_t index, int /*worker*/) {
      const FlushDenormals flush;
      const int64_t chunk = index / blocks / positions;
      const int64_t position = index / blocks % positions;
      const int64_t begin = block_start(index % blocks, blocks);
      const int64_t end = block_start(index % blocks + 1, blocks);
      multiply_block(product_at(position, end - begin, chunk, from_tile(inputs, begin), products_of(chunk, begin)));
    });
    const int64_t grain = divide_up(kLeastTaskWork / 8, positions * chunk_floats_);
    compute.parallel_ranges(chunks_ * tiles_, grain, [&](int64_t index, int64_t last, int /*worker*/) {
      const FlushDenormals flush;
      while (index < last) {
        const int64_t begin = index % tiles_;
        const int64_t end = std::min(tiles_, begin + last - index);
        transform_outputs(begin, end, index / tiles_, from_tile(inputs, begin), products_of(index / tiles_, begin));
        index += end - begin;
      }
    });
  }

  // Calls visit(row of the block, plane, y, x) with each tile's first output. A plane is one depth of one batch item.
  template <typename Visit>
  void for_each_tile(int64_t begin, int64_t end, Visit visit) const {
    for (int64_t tile = begin; tile < end;) {
      const int64_t line = tile / along_.tiles;
      const int64_t plane = line / down_.tiles;
      const int64_t y = down_.start(line % down_.tiles);
      for (int64_t i = tile % along_.tiles; i < along_.tiles && tile < end; ++i, ++tile)
        visit(tile - begin, plane, y, along_.start(i));
    }
  }

  void transform_inputs(int64_t begin, int64_t end, const PointMatrices& inputs) const {
    const ConvShape& shape = call_.shape;
    const int64_t channels = spec_.in_channels;
    InputTile tile{call_.in,
                   0,
                   down_.dilation * down_.in_step * channels,
                   along_.dilation * along_.in_step * channels,
                   0,
                   0,
                   channels,
                   zeros_,
                   nullptr,
                   inputs.stride};
    for_each_tile(begin, end, [&](int64_t row, int64_t plane, int64_t y, int64_t x) {
      const int64_t batch = shape.output[0] == 1 ? plane : plane / shape.output[0];
      const int64_t z = plane - batch * shape.output[0] - shape.pads[0];
      const int64_t first = (batch * shape.input[0] + z) * down_.in_size * along_.in_size;
      tile.origin = (first + (y - down_.pad) * down_.in_step + (x - along_.pad) * along_.in_step) * channels;
      tile.rows_inside = batch < shape.batch && z >= 0 && z < shape.input[0] ? down_.inputs_inside(y) : 0;
      tile.columns_inside = along_.inputs_inside(x);
      tile.points = inputs.data + row * row_floats_;
      inputs.is_transformable[row] = plan_.form.transform_input(tile);
    });
  }

  // With few channels the weights stay in cache, and the transforms wait for pixels instead. For a block of a 1-D
  // convolution these are its output and its residual, and the input of the next block.
  std::array<std::span<const float>, 3> upcoming_pixels(int64_t begin, int64_t end) const {
    const int64_t weights = plan_.positions() * plan_.segments * row_floats_ * chunk_floats_;
    const bool is_line = call_.shape.output[0] * down_.out_size == 1 && call_.shape.input[0] * down_.in_size == 1;
    if (!is_line || chunks_ > 1 || weights * 4 > static_cast<int64_t>(cache_sizes().l2) / 2) return {};
    const int64_t length = (end - begin) * along_.outputs;
    const auto pixels = [&](const float* tensor, int64_t tile, int64_t size,
                            int64_t channels) -> std::span<const float> {
      const int64_t first = tile / along_.tiles * size + along_.start(tile % along_.tiles);
      const int64_t count = std::min(length, call_.shape.batch * size - first);
      if (tensor == nullptr || count <= 0) return {};
      return {tensor + first * channels, static_cast<size_t>(count * channels)};
    };
    return {pixels(call_.in, end + overlap_, along_.in_size, spec_.in_channels),
            pixels(call_.epilogue.residual, begin, along_.out_size, spec_.out_channels),
            pixels(call_.out, begin, along_.out_size, spec_.out_channels)};
  }

  // The product of so many tiles' inputs and a chunk's weights, at one position.
  Block product_at(int64_t position, int64_t tiles, int64_t chunk, const PointMatrices& inputs,
                   const PointMatrices& products) const {
    const int64_t first = chunk * kWinogradChunk;
    const int64_t columns = round_up(std::min(kWinogradChunk, spec_.out_channels - first), vector_lanes());
    const int64_t depth = plan_.segments * spec_.in_channels;
    return {.a = {.data = inputs.data + position * inputs.stride,
                  .stride = row_floats_,
                  .tap_stride = along_.dilation * row_floats_,
                  .taps = plan_.segments,
                  .depth = spec_.in_channels},
            .rows = tiles,
            .columns = columns,
            .panels = weights_.transformed() + (first * plan_.positions() + position * columns) * depth,
            .panel_depth = depth,
            .out = products.data + position * products.stride,
            .out_stride = chunk_floats_};
  }

  void finish(int64_t begin, int64_t end, int64_t chunk, const PointMatrices& inputs,
              const PointMatrices& products) const {
    const std::array streams = upcoming_pixels(begin, end);
    for (int64_t position = 0; position < plan_.positions(); ++position) {
      Block block = product_at(position, end - begin, chunk, inputs, products);
      // Each stream of pixels is fetched in parts, behind the products of some of the positions.
      const int64_t parts = plan_.positions() / static_cast<int64_t>(streams.size());
      const std::span<const float> stream = streams[position % streams.size()];
      block.upcoming_floats = static_cast<int64_t>(stream.size()) / parts;
      block.upcoming =
          stream.empty() ? nullptr : stream.data() + position / streams.size() % parts * block.upcoming_floats;
      multiply_block(block);
    }
    transform_outputs(begin, end, chunk, inputs, products);
  }

  void transform_outputs(int64_t begin, int64_t end, int64_t chunk, const PointMatrices& inputs,
                         const PointMatrices& products) const {
    const int64_t first = chunk * kWinogradChunk;
    const int64_t channels = std::min(kWinogradChunk, spec_.out_channels - first);
    const int64_t pixel = spec_.out_channels;
    OutputTile tile{nullptr,
                    products.stride,
                    channels,
                    nullptr,
                    down_.dilation * down_.out_step * pixel,
                    along_.dilation * along_.out_step * pixel,
                    0,
                    0,
                    call_.epilogue};
    if (tile.epilogue.bias != nullptr) tile.epilogue.bias += first;
    for_each_tile(begin, end, [&](int64_t row, int64_t plane, int64_t y, int64_t x) {
      tile.rows = down_.outputs_inside(y);
      tile.columns = along_.outputs_inside(x);
      if (tile.rows == 0 || tile.columns == 0) return;
      const int64_t offset =
          (plane * down_.out_size * along_.out_size + y * down_.out_step + x * along_.out_step) * pixel + first;
      tile.points = products.data + row * chunk_floats_;
      tile.out = call_.out + offset;
      if (call_.epilogue.residual != nullptr) tile.epilogue.residual = call_.epilogue.residual + offset;
      bool is_transformable = true;
      for (int64_t segment = 0; segment < plan_.segments; ++segment)
        is_transformable &= inputs.is_transformable[row + segment * along_.dilation];
      is_transformable ? plan_.form.transform_output(tile) : compute_directly(tile, plane, y, x, first);
    });
  }

  // The window of one output, tap by tap, with zeros for the padding.
  void gather_window(int64_t plane, int64_t y, int64_t x, float* window) const {
    const ConvShape& shape = call_.shape;
    const int64_t batch = plane / shape.output[0];
    const int64_t z = plane % shape.output[0] - shape.pads[0];
    const Spatial kernel = as_row_filter(spec_).kernel;
    for (int64_t tap = 0; tap < volume(kernel); ++tap, window += spec_.in_channels) {
      const int64_t row = y - down_.pad + tap / kernel[2] * down_.dilation;
      const int64_t column = x - along_.pad + tap % kernel[2] * along_.dilation;
      const bool is_inside =
          z >= 0 && z < shape.input[0] && row >= 0 && row < down_.in_size && column >= 0 && column < along_.in_size;
      const int64_t pixel =
          (batch * shape.input[0] + z) * down_.in_size * along_.in_size + row * down_.in_step + column * along_.in_step;
      std::copy_n(is_inside ? call_.in + pixel * spec_.in_channels : zeros_, spec_.in_channels, window);
    }
  }

  void compute_directly(const OutputTile& tile, int64_t plane, int64_t y, int64_t x, int64_t first_channel) const {
    const int64_t depth = volume(spec_.kernel) * spec_.in_channels;
    const int64_t outputs = tile.rows * tile.columns;
    std::vector<float> windows(outputs * depth);
    std::vector<float> sums(outputs * tile.channels);
    for (int64_t i = 0; i < outputs; ++i)
      gather_window(plane, y + i / tile.columns * down_.dilation, x + i % tile.columns * along_.dilation,
                    &windows[i * depth]);
    multiply_unpacked({.a = windows.data(),
                       .a_stride = depth,
                       .b = weights_.plain() + first_channel,
                       .b_row_stride = spec_.out_channels,
                       .b_column_stride = 1,
                       .rows = outputs,
                       .columns = tile.channels,
                       .depth = depth,
                       .out = sums.data(),
                       .out_stride = tile.channels});
    const Epilogue& epilogue = tile.epilogue;
    for (int64_t i = 0; i < outputs; ++i) {
      const int64_t offset = i / tile.columns * tile.row_step + i % tile.columns * tile.column_step;
      float* own = &sums[i * tile.channels];
      for (int64_t channel = 0; channel < tile.channels; ++channel) {
        if (epilogue.bias != nullptr) own[channel] += epilogue.bias[channel];
        if (epilogue.residual != nullptr) own[channel] += epilogue.residual[offset + channel];
      }
      activate(epilogue.activation, own, tile.out + offset, tile.channels);
    }
  }

  const ConvSpec& spec_;
  const WinogradPlan& plan_;
  const WinogradWeights& weights_;
  const ConvCall& call_;
  TileAxis down_;
  TileAxis along_;
  int64_t tiles_;
  int64_t overlap_;  // The tiles beyond a block that its later segments read.
  int64_t row_floats_;
  int64_t chunk_floats_;
  int64_t chunks_;
  const float* zeros_ = nullptr;
};

class Winograd final : public ConvMethod {
 public:
  Winograd(const ConvSpec& spec, const WinogradPlan& plan, const Filters& filters)
      : spec_(spec), plan_(plan), weights_(spec, plan, filters) {}

  void run(const ConvCall& call, Compute& compute) const override {
    WinogradRun(spec_, plan_, weights_, call).run(compute);
  }

  int64_t bytes() const override { return weights_.bytes(); }
  const char* name() const override { return "winograd"; }

 private:
  ConvSpec spec_;
  WinogradPlan plan_;
  WinogradWeights weights_;
};

}  // namespace

std::unique_ptr<ConvMethod> make_winograd(const ConvSpec& spec, const Filters& filters) {
  const std::optional<WinogradPlan> plan = plan_winograd(as_row_filter(spec));
  return plan ? std::make_unique<Winograd>(spec, *plan, filters) : nullptr;
}

}  // namespace whimbrel::cpu
