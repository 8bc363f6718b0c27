#include "cpu/attention/rotary.h"

#include <algorithm>

#include "cpu/move/walk.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

void rotate_rows(const Rotation& p, int64_t begin, int64_t end) {
  int64_t head = begin % p.heads;
  int64_t row = begin / p.heads % p.rows;
  int64_t batch = begin / p.heads / p.rows;
  for (int64_t left = end - begin; left > 0; --left) {
    const float* in = p.in.at(batch, head, row);
    const float* cos = p.cos.at(batch, head, row);
    const float* sin = p.sin.at(batch, head, row);
    float* out = p.out.at(batch, head, row);
    for (int64_t i = 0; p.interleaved && i < p.pairs; ++i) {
      out[2 * i] = in[2 * i] * cos[i] - in[2 * i + 1] * sin[i];
      out[2 * i + 1] = in[2 * i + 1] * cos[i] + in[2 * i] * sin[i];
    }
    for (int64_t i = 0; !p.interleaved && i < p.pairs; i += kLanes) {
      const int64_t count = p.pairs - i;
      const int64_t second = i + p.second_angle;
      const Vec a = load_up_to(in + i, count);
      const Vec b = load_up_to(in + p.pairs + i, count);
      store_up_to(out + i, a * load_up_to(cos + i, count) - b * load_up_to(sin + i, count), count);
      store_up_to(out + p.pairs + i, b * load_up_to(cos + second, count) + a * load_up_to(sin + second, count), count);
    }
    std::copy(in + 2 * p.pairs, in + p.depth, out + 2 * p.pairs);
    if (++head < p.heads) continue;
    head = 0;
    if (++row < p.rows) continue;
    row = 0;
    ++batch;
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(rotate_rows, decltype(portable::rotate_rows))

void rotate(const Rotation& rotation, const Compute& compute) {
  const int64_t rows = rotation.batches * rotation.heads * rotation.rows;
  if (rows == 0 || rotation.depth == 0) return;
  compute.parallel_ranges(rows, rows_per_grain(rotation.depth), [&](int64_t begin, int64_t end, int /*worker*/) {
    WHIMBREL_SIMD_PICK(rotate_rows)(rotation, begin, end);
  });
}

}  // namespace whimbrel::cpu
#endif
