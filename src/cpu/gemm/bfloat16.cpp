#include "cpu/gemm/bfloat16.h"

#include <algorithm>
#include <vector>

#include "base/cpu_info.h"
#include "base/denormals.h"
#include "base/fail.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/blocking.h"
#include "cpu/vector/convert.h"

namespace whimbrel::cpu {
namespace {

// The activations that are worth waking a thread for.
constexpr int64_t kRoundingGrain = 16384;

void round_floats(const float* values, uint16_t* rounded, int64_t count) {
  convert_serially(values, ElementType::Float32, rounded, ElementType::BFloat16, count);
}

}  // namespace

void require_bfloat16_products() {
  if (has_bfloat16_products()) return;
  fail(ErrorCode::ProviderUnavailable, "precision bf16 needs AVX512-BF16, which {}",
       cpu_has_avx512_bf16() ? "WHIMBREL_CPU rules out" : "this CPU does not have");
}

Bfloat16Matrix::Bfloat16Matrix(const MatrixSource& source, int64_t depth, int64_t columns, float scale,
                               const float* column_scales)
    : depth_(depth), columns_(columns), panels_(packed_floats(pairs(), columns) * sizeof(float)) {
  require_bfloat16_products();
  // A panel at a time, so that the floats never exist in whole.
  std::vector<float> floats(depth * panel_width());
  std::vector<uint16_t> rounded(2 * pairs() * panel_width());
  auto* to = panels_.data<uint16_t>();
  for (int64_t first = 0; first < columns && depth > 0; first += panel_width()) {
    const int64_t count = std::min(panel_width(), columns - first);
    const int64_t width = round_up(count, vector_lanes());
    pack_panels({.source = {static_cast<const char*>(source.data) + first * source.column_stride * 4, source.row_stride,
                            source.column_stride},
                 .depth = depth,
                 .columns = count,
                 .scale = scale,
                 .column_scales = column_scales != nullptr ? column_scales + first : nullptr,
                 .panels = floats.data(),
                 .panel_depth = depth});
    round_floats(floats.data(), rounded.data(), depth * width);
    std::fill_n(rounded.data() + depth * width, depth % 2 * width, 0);
    for (int64_t row = 0; row < depth; row += 2) {
      for (int64_t column = 0; column < width; ++column) {
        *to++ = rounded[row * width + column];
        *to++ = rounded[(row + 1) * width + column];
      }
    }
  }
}

void bfloat16_gemm(const float* a, int64_t rows, const Bfloat16Matrix& b, float* out, const Epilogue& epilogue,
                   const Compute& compute) {
  const int64_t depth = b.depth();
  const int64_t pairs = b.pairs();
  const int64_t columns = b.columns();
  if (rows == 0 || columns == 0) return;

  const Scratch<uint16_t> rounded = compute.scratch<uint16_t>(rows * 2 * pairs);
  compute.parallel_ranges(depth > 0 ? rows : 0, kRoundingGrain / (depth + 1) + 1, [&](int64_t row, int64_t end, int) {
    for (; row < end; ++row) {
      rounded[(row + 1) * 2 * pairs - 1] = 0;  // Completes the last pair of an odd depth.
      round_floats(a + row * depth, &rounded[row * 2 * pairs], depth);
    }
  });

  const Block whole{.a = {.data = reinterpret_cast<const float*>(rounded.data()), .stride = pairs, .depth = pairs},
                    .panels = b.panels(),
                    .panel_depth = pairs,
                    .out = out,
                    .out_stride = columns,
                    .epilogue = epilogue};
  const int64_t width = panel_width();
  const Blocking blocking(rows, divide_up(columns, width), pairs, pairs, compute.threads());
  compute.parallel_for(blocking.tasks(), [&](int64_t index, int /*worker*/) {
    const FlushDenormals flush;
    const Blocking::Task task = blocking.task(index);
    const int64_t first = task.panel * width;
    multiply_pair_block(sub_block(whole, task.row, task.rows, first, std::min(task.panels * width, columns - first)));
  });
}

}  // namespace whimbrel::cpu
