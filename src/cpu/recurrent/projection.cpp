#include "cpu/recurrent/projection.h"

#include <algorithm>

#include "base/threads/denormals.h"
#include "cpu/gemm/block.h"
#include "cpu/plain/plain.h"

namespace whimbrel::cpu {
namespace {

// The multiply-adds below which waking a second thread costs more than it saves.
constexpr int64_t kSharedWork = int64_t{1} << 17;
// A multiple of every variant's panel, and as many columns as the product of one row takes at once.
constexpr int64_t kSweepColumns = 128;

}  // namespace

void PackedProjection::apply(const float* in, int64_t rows, float* out, int64_t step, Compute& compute) const {
  const int64_t depth = packed_.depth();
  const int64_t columns = packed_.columns();
  if (rows * depth * columns >= kSharedWork && (compute.threads() > 1 || rows > float_tile().rows))
    return gemm(in, rows, depth, Product{&packed_, out, columns}, compute);

  const FlushDenormals flush;
  const Block whole{.a = {.data = in, .stride = depth, .depth = depth},
                    .panels = static_cast<const float*>(packed_.panels()),
                    .panel_depth = depth,
                    .out = out,
                    .out_stride = columns};
  // Steps sweep the weights in alternate directions, so each starts on those that are still in cache.
  const int64_t pieces = divide_up(columns, kSweepColumns);
  for (int64_t i = 0; i < pieces; ++i) {
    const int64_t first = (step % 2 == 0 ? i : pieces - 1 - i) * kSweepColumns;
    multiply_block(sub_block(whole, 0, rows, first, std::min(kSweepColumns, columns - first)));
  }
}

template <class T>
void PlainProjection<T>::apply(const T* in, int64_t rows, T* out, int64_t /*step*/, Compute& compute) const {
  if constexpr (std::is_same_v<T, float>) {
    batched_gemm(
        {.rows = rows, .columns = columns_, .depth = depth_, .a = {in, depth_}, .b = {weights_, 1, depth_}, .out = out},
        compute);
  } else {
    plain_product({kElementType<T>, {in, depth_, 1}, {weights_, 1, depth_}, out, rows, columns_, depth_}, compute);
  }
}

template class PlainProjection<float>;
template class PlainProjection<double>;

}  // namespace whimbrel::cpu
