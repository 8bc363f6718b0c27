#include "cpu/attention/recurrence.h"

#include <algorithm>
#include <cmath>

#include "base/threads/denormals.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN
namespace {

// target = keep * target + factor * source
WHIMBREL_INLINE void blend(float* target, float keep, float factor, const float* source, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec kept = keep * load_up_to(target + i, count - i);
    store_up_to(target + i, fma(splat(factor), load_up_to(source + i, count - i), kept), count - i);
  }
}

}  // namespace

// `scratch` holds a key and a value.
void recur_head(const LinearRecurrence& p, int64_t batch, int64_t head, float* scratch) {
  const int64_t width = p.value_depth;
  const int64_t size = p.key_depth * width;
  const int64_t readers = p.output_heads / p.state_heads;
  float* state = p.state + (batch * p.state_heads + head) * size;
  float* gates = scratch;
  float* update = scratch + p.key_depth;
  std::fill_n(gates, p.key_depth, 1.0F);
  for (int64_t token = 0; token < p.length; ++token) {
    const float* k = p.k.at(batch, head / (p.state_heads / p.key_heads), token);
    for (int64_t i = 0; p.decay.data != nullptr && i < p.key_depth; ++i) {
      gates[i] = i > 0 && p.decay.column_stride == 0 ? gates[0] : std::exp(p.decay.at(batch, head, token)[i]);
    }
    std::copy_n(p.v.at(batch, head, token), width, update);
    const float beta = p.beta.data != nullptr ? *p.beta.at(batch, head, token) : 1;
    for (int64_t i = 0; p.beta.data != nullptr && i < p.key_depth; ++i) {
      blend(update, 1, -gates[i] * k[i], state + i * width, width);
    }
    for (int64_t i = 0; i < p.key_depth; ++i) blend(state + i * width, gates[i], beta * k[i], update, width);
    if (p.history != nullptr)
      std::copy_n(state, size, p.history + ((batch * p.length + token) * p.state_heads + head) * size);
    for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
      const float* q = p.q.at(batch, reader / (p.output_heads / p.query_heads), token);
      float* out = p.out.at(batch, reader, token);
      std::fill_n(out, width, 0.0F);
      for (int64_t i = 0; i < p.key_depth; ++i) blend(out, 1, p.scale * q[i], state + i * width, width);
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(recur_head, decltype(portable::recur_head))

void recur(const LinearRecurrence& problem, const Compute& compute) {
  compute.parallel_for(problem.batches * problem.state_heads, [&](int64_t task, int /*worker*/) {
    const FlushDenormals flush;
    const auto scratch = compute.scratch<float>(problem.key_depth + problem.value_depth);
    WHIMBREL_SIMD_PICK(recur_head)(problem, task / problem.state_heads, task % problem.state_heads, scratch.data());
  });
}

}  // namespace whimbrel::cpu
#endif
