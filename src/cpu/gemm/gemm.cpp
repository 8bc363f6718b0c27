#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/element_type.h"
#include "base/fail.h"
#include "base/threads/denormals.h"
#include "cpu/convert/convert.h"
#include "cpu/gemm/blocking.h"

namespace whimbrel::cpu {
namespace {

// The left factor as a kernel reads it.
class Activations {
 public:
  Activations(const ProductKernel& kernel, const float* a, int64_t rows, int64_t stride, int64_t depth,
              const Compute& compute)
      : data_(reinterpret_cast<const std::byte*>(a)), stride_(stride), size_(bit_width(kernel.activation_type) / 8) {
    constexpr int64_t kGrain = 16384;
    const int64_t padded = round_up(depth, kernel.depth_multiple);
    if (kernel.activation_type == ElementType::Float32 && padded == depth) return;
    copy_ = compute.scratch<std::byte>(rows * padded * size_);
    data_ = copy_.data();
    stride_ = padded;
    compute.parallel_ranges(rows, kGrain / (depth + 1) + 1, [&](int64_t row, int64_t end, int /*worker*/) {
      for (; row < end; ++row) {
        std::byte* target = copy_.data() + row * padded * size_;
        convert_serially(a + row * stride, ElementType::Float32, target, kernel.activation_type, depth);
        std::memset(target + depth * size_, 0, (padded - depth) * size_);
      }
    });
  }

  const void* row(int64_t index) const { return data_ + index * stride_ * size_; }
  int64_t stride() const { return stride_; }

 private:
  const std::byte* data_;
  int64_t stride_;
  int64_t size_;
  Scratch<std::byte> copy_;
};

// Whether a product of very few rows has too few panels for the threads, and can be cut finer.
bool needs_strips(const ProductKernel& kernel, int64_t rows, std::span<const Product> products, int threads) {
  if (rows > kFewRows || kernel.strip_columns == 0) return false;
  int64_t panels = 0;
  for (const Product& product : products) {
    if (product.b->columns() % kernel.tile.columns != 0) return false;
    panels += product.b->columns() / kernel.tile.columns;
  }
  return panels < threads;
}

}  // namespace

void pack_in_parallel(int64_t depth, int64_t columns, int64_t panel_columns, const Compute& compute,
                      FunctionRef<void(int64_t, int64_t)> pack) {
  // Some tens of microseconds of copying, and wide enough that the rows of the source are read in long pieces.
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr int64_t kLeastColumns = 64;
  if (depth == 0 || columns == 0) return;
  if (compute.threads() == 1) return pack(0, columns);
  const int64_t grain = round_up(std::max(kLeastColumns, kLeastElements / depth), panel_columns);
  compute.parallel_ranges(columns, grain,
                          [&](int64_t begin, int64_t end, int /*worker*/) { pack(begin, end - begin); });
}

PackedMatrix::PackedMatrix(const Weights& weights, const Compute& compute, const ProductKernel& kernel) {
  if (!pack(weights, compute, kernel)) fail(ErrorCode::Internal, "the weights are not exact in {}", kernel.weight_type);
}

PackedMatrix PackedMatrix::in_fewest_bytes(const Weights& weights, const Compute& compute) {
  // A smaller matrix stays in cache.
  constexpr int64_t kLeastWeights = 1 << 15;
  // A few weights tell most matrices at once.
  constexpr int64_t kSampleSide = 16;
  Weights sample = weights.column_range(0, std::min(kSampleSide, weights.columns));
  sample.depth = std::min(kSampleSide, weights.depth);
  PackedMatrix packed;
  for (const ElementType type : {ElementType::BFloat16, ElementType::Float16}) {
    const ProductKernel* kernel = find_product_kernel(type, ElementType::Float32);
    if (kernel == nullptr || weights.depth * weights.columns < kLeastWeights) continue;
    if (packed.pack(sample, compute, *kernel) && packed.pack(weights, compute, *kernel)) return packed;
  }
  packed.pack(weights, compute, float_product_kernel());
  return packed;
}

bool PackedMatrix::pack(const Weights& weights, const Compute& compute, const ProductKernel& kernel) {
  kernel_ = &kernel;
  depth_ = weights.depth;
  columns_ = weights.columns;
  panels_ = Buffer();
  panels_ = Buffer(round_up(columns_, kernel.tile.column_multiple) * kernel.column_bytes(depth_));
  std::atomic<bool> fits = true;
  pack_in_parallel(depth_, columns_, kernel.tile.columns, compute, [&](int64_t first, int64_t count) {
    if (fits && !kernel.pack(weights.column_range(first, count), panels_.data() + first * kernel.column_bytes(depth_)))
      fits = false;
  });
  return fits;
}

void gemm(const float* a, int64_t rows, int64_t a_stride, const Product& product, Compute& compute) {
  gemm(a, rows, a_stride, std::span(&product, 1), compute);
}

void gemm(const float* a, int64_t rows, int64_t a_stride, std::span<const Product> products, Compute& compute) {
  if (rows == 0 || products.empty()) return;
  const ProductKernel& kernel = products.front().b->kernel();
  const bool in_strips = needs_strips(kernel, rows, products, compute.threads());
  TileShape tile = kernel.tile;
  if (in_strips) tile.columns = kernel.strip_columns;
  // The panels of all the products are shared out as if they were one matrix.
  int64_t panels = 0;
  for (const Product& product : products) panels += divide_up(product.b->columns(), tile.columns);
  if (panels == 0) return;

  const int64_t depth = products.front().b->depth();
  const Activations left(kernel, a, rows, a_stride, depth, compute);
  // Weights that are widened count as what they become.
  const int64_t words = depth * bit_width(kernel.activation_type) / 32;
  const Blocking blocking(tile, rows, panels, words, words, compute.threads());
  const int64_t scratch_bytes =
      kernel.scratch_bytes != nullptr ? round_up(kernel.scratch_bytes(blocking.most_rows(), depth), kAlignment) : 0;
  const Scratch<std::byte> scratch =
      scratch_bytes > 0 ? compute.scratch<std::byte>(scratch_bytes * compute.threads()) : Scratch<std::byte>();
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int worker) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    int64_t first = task.panel * tile.columns;  // Counted from the product at hand.
    for (const Product& product : products) {
      const int64_t columns = product.b->columns();
      const int64_t begin = std::max<int64_t>(first, 0);
      const int64_t end = std::min(first + task.panels * tile.columns, columns);
      first -= round_up(columns, tile.columns);
      if (begin >= end) continue;
      kernel.multiply({.a = left.row(task.row),
                       .a_stride = left.stride(),
                       .rows = task.rows,
                       .depth = round_up(depth, kernel.depth_multiple),
                       .panels = product.b->panels(),
                       .first_column = begin,
                       .columns = end - begin,
                       .is_in_strips = in_strips,
                       .out = product.out + task.row * product.out_stride + begin,
                       .out_stride = product.out_stride,
                       .epilogue = product.epilogue.at(task.row, begin),
                       .scratch = scratch.data() + worker * scratch_bytes});
    }
  });
}

}  // namespace whimbrel::cpu
