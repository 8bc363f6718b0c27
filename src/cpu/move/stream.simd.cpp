#include "cpu/move/stream.h"

#include "base/rounding.h"
#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

void stream_floats(const float* source, float* target, int64_t count) {
  int64_t done = 0;
#if defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)
  if (reinterpret_cast<uintptr_t>(target) % kAlignment == 0) {
    for (; done + 8 <= count; done += 8) _mm256_stream_ps(target + done, _mm256_loadu_ps(source + done));
    // Such stores are not ordered with the ones that tell another thread that this task is done.
    _mm_sfence();
  }
#endif
  std::memcpy(target + done, source + done, (count - done) * sizeof(float));
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(stream_floats, decltype(stream_floats))

void stream_floats(const float* source, float* target, int64_t count) {
  WHIMBREL_SIMD_PICK(stream_floats)(source, target, count);
}

}  // namespace whimbrel::cpu
#endif
