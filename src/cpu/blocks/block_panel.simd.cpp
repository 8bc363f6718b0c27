#include "cpu/blocks/block_panel.h"

#include <algorithm>
#include <cmath>

#include "cpu/activation/activate.h"
#include "cpu/int8/lanes.h"

WHIMBREL_SIMD_BEGIN
namespace {

using Panel = BlockWeights::Panel;

constexpr int kVectors = tile_vectors_of(kVariant);
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int kMostRows = 4;
// Decoding streams each weight from memory once; the CPU's own prefetcher stops at every page.
constexpr int64_t kPrefetchWords = 512;

using Totals = Vec[kMostRows][kVectors];

WHIMBREL_INLINE IntVec shift_down(IntVec v, int bits) {
  return reinterpret_cast<IntVec>(reinterpret_cast<UintVec>(v) >> bits);
}

WHIMBREL_INLINE void prefetch_row(const uint32_t* words) {
  WHIMBREL_UNROLL
  for (int64_t column = 0; column < kWidth; column += 16) __builtin_prefetch(words + kPrefetchWords + column);
}

// Calls body(chunk, scales, zeros) for each chunk of the depth.
template <typename Body>
WHIMBREL_INLINE void for_each_chunk(const Panel& panel, Body body) {
  const int64_t length = chunk_length(panel.block);
  const int64_t chunks = panel.depth / length;
  const int64_t in_block = panel.block / length;
  const float* scales = panel.scales;
  const float* zeros = panel.zeros;
  for (int64_t chunk = 0, left = in_block; chunk < chunks; ++chunk) {
    body(chunk, scales, zeros);
    if (--left > 0) continue;
    left = in_block;
    scales += kWidth;
    zeros += panel.zero_step;
  }
}

template <int kBits>
void multiply_placed(const float* a, const float* a_sums, const Panel& panel, Vec (&result)[kVectors]) {
  constexpr int kInHalf = 16 / kBits;
  constexpr int kChains = 8 / kVectors / 2 + 1;
  const int64_t chunk_words = chunk_length(panel.block) * kBits / 32;
  const uint32_t* words = panel.words;
  Vec totals[kVectors] = {};
  for_each_chunk(
      panel, [&](int64_t chunk, const float* scales, const float* zeros) __attribute__((always_inline)) {
        Vec sums[kChains][kVectors] = {};
        for (int64_t word = 0; word < chunk_words; ++word, words += kWidth, a += 2 * kInHalf) {
          prefetch_row(words);
          IntVec codes[kVectors];
          WHIMBREL_UNROLL
          for (int i = 0; i < 2 * kInHalf; ++i) {
            const Vec value = splat(a[i]);
            WHIMBREL_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              if (i % kInHalf == 0) codes[v] = i == 0 ? load_ints(words + v * kLanes) : shift_down(codes[v], 16);
              accumulate(sums[i % kChains][v], value,
                         to_float(codes[v] & (((1 << kBits) - 1) << (i % kInHalf * kBits))));
            }
          }
        }
        WHIMBREL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          WHIMBREL_UNROLL
          for (int chain = 1; chain < kChains; ++chain) sums[0][v] += sums[chain][v];
          const Vec centred = fma(load(zeros + v * kLanes), splat(-a_sums[chunk]), sums[0][v]);
          totals[v] = fma(centred, load(scales + v * kLanes), totals[v]);
        }
      });
  std::memcpy(result, totals, sizeof totals);
}

// The dot product of 4-bit codes and signed bytes. Plain AVX2 keeps a chunk's sums in 16-bit halves, where they fit:
// each is at most 16 * 15 * 127.
template <bool kVnni>
WHIMBREL_INLINE void accumulate_nibbles(IntVec& sum, IntVec codes, IntVec bytes) {
#if defined(WHIMBREL_SIMD_AVX2)
  if constexpr (!kVnni) {
    IntVec pinned = sum;
    IntVec products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(pinned), "=&v"(products) : "v"(codes), "v"(bytes));
    sum = pinned;
    return;
  }
#endif
  accumulate_dot<Dot::Bytes, kVnni>(sum, codes, bytes);
}

template <bool kVnni>
WHIMBREL_INLINE Vec nibble_total(IntVec sum) {
#if defined(WHIMBREL_SIMD_AVX2)
  if constexpr (!kVnni)
    sum = reinterpret_cast<IntVec>(_mm256_madd_epi16(reinterpret_cast<__m256i>(sum), _mm256_set1_epi16(1)));
#endif
  return to_float(sum);
}

template <int kRows, bool kVnni>
void multiply_rounded(const BlockRows& a, int64_t row, const Panel& panel, Totals& totals) {
  const int64_t length = chunk_length(panel.block);
  const int64_t depth = panel.depth;
  const int64_t chunks = depth / length;
  const int8_t* bytes = a.rounded + row * depth;
  const float* a_scales = a.scales + row * chunks;
  const float* a_sums = a.sums + row * chunks;
  const uint32_t* words = panel.words;
  std::memset(totals, 0, sizeof totals);
  for_each_chunk(
      panel, [&](int64_t chunk, const float* scales, const float* zeros) __attribute__((always_inline)) {
        IntVec sums[kRows][kVectors] = {};
        for (const int8_t* end = bytes + length; bytes < end; bytes += 8, words += kWidth) {
          prefetch_row(words);
          WHIMBREL_UNROLL
          for (int half = 0; half < 2; ++half) {
            IntVec codes[kVectors];
            WHIMBREL_UNROLL
            for (int v = 0; v < kVectors; ++v)
              codes[v] = shift_down(load_ints(words + v * kLanes), 4 * half) & 0x0F0F0F0F;
            WHIMBREL_UNROLL
            for (int r = 0; r < kRows; ++r) {
              const IntVec four = splat_four_bytes(bytes + r * depth + 4 * half);
              WHIMBREL_UNROLL
              for (int v = 0; v < kVectors; ++v) accumulate_nibbles<kVnni>(sums[r][v], codes[v], four);
            }
          }
        }
        WHIMBREL_UNROLL
        for (int r = 0; r < kRows; ++r) {
          WHIMBREL_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const Vec centred =
                fma(load(zeros + v * kLanes), splat(-a_sums[r * chunks + chunk]), nibble_total<kVnni>(sums[r][v]));
            totals[r][v] = fma(centred, load(scales + v * kLanes) * a_scales[r * chunks + chunk], totals[r][v]);
          }
        }
      });
}

void round_chunk(const float* values, int64_t length, int8_t* bytes, float& scale, float& sum) {
  Vec largest{};
  Vec poison{};  // NaN unless all are finite.
  for (int64_t i = 0; i < length; i += kLanes) {
    largest = max(abs(load(values + i)), largest);
    poison += load(values + i) * 0;
  }
  const float top = reduce_max(largest);
  scale = top / 127 + reduce_sum(poison);
  const float inverse = std::isnormal(scale) ? 127 / top : 0;
  int32_t codes[32];
  Vec total{};
  for (int64_t i = 0; i < length; i += kLanes) {
    const IntVec rounded = round_to_int(inverse != 0 ? load(values + i) * inverse : Vec{}, 0);
    store_ints(codes + i, rounded);
    total += to_float(rounded);
  }
  sum = reduce_sum(total);
  for (int64_t i = 0; i < length; i += 8) {
    WHIMBREL_UNROLL
    for (int j = 0; j < 8; ++j) bytes[i + j / 2 + j % 2 * 4] = static_cast<int8_t>(codes[i + j]);
  }
}

}  // namespace

void prepare_row(const float* values, int64_t depth, const Panel& panel, int64_t row, float* placed, int8_t* rounded,
                 float* scales, float* sums) {
  const int64_t length = chunk_length(panel.block);
  float places[16];
  for (int i = 0; i < 16; ++i) places[i] = 1 / static_cast<float>(1 << (i * panel.bits % 16));
  for (int64_t k = 0, chunk = row * panel.depth / length; k < panel.depth; k += length, ++chunk) {
    float padded[32];
    Vec total{};
    for (int64_t i = 0; i < length; i += kLanes) {
      const Vec x = k + i < depth ? load_up_to(values + k + i, depth - k - i) : Vec{};
      total += x;
      store(padded + i, x);
      if (placed != nullptr) store(placed + row * panel.depth + k + i, x * load(places + i % 16));
    }
    if (placed != nullptr) {
      sums[chunk] = reduce_sum(total);
    } else {
      round_chunk(padded, length, rounded + row * panel.depth + k, scales[chunk], sums[chunk]);
    }
  }
}

void multiply_panel(const BlockRows& a, const Panel& panel, int64_t columns, float* out, int64_t out_stride,
                    const Epilogue& epilogue) {
  constexpr bool kVnni = kVariant == Variant::Avx2;  // The others have one form of bytes.
  const bool vnni = kVnni && has_dot_products();
  const auto round_one = vnni ? multiply_rounded<1, kVnni> : multiply_rounded<1, false>;
  const auto round_most = vnni ? multiply_rounded<kMostRows, kVnni> : multiply_rounded<kMostRows, false>;
  for (int64_t row = 0, rows = 0; row < a.rows; row += rows) {
    Totals totals;
    rows = a.rounded != nullptr && a.rows - row >= kMostRows ? kMostRows : 1;
    if (a.rounded != nullptr) {
      (rows == 1 ? round_one : round_most)(a, row, panel, totals);
    } else {
      const auto multiply = panel.bits == 4   ? multiply_placed<4>
                            : panel.bits == 8 ? multiply_placed<8>
                                              : multiply_placed<2>;
      multiply(a.placed + row * panel.depth, a.sums + row * panel.depth / chunk_length(panel.block), panel, totals[0]);
    }
    finish_rows(totals, rows, columns, epilogue.at(row, 0), out + row * out_stride, out_stride);
  }
}

void widen_panel(const Panel& panel, int64_t columns, float* out) {
  const int64_t width = (columns + kLanes - 1) / kLanes * kLanes;
  const int bits = panel.bits;
  const int in_word = 32 / bits;
  const int64_t chunk_words = chunk_length(panel.block) / in_word;
  const uint32_t* words = panel.words;
  for_each_chunk(
      panel, [&](int64_t, const float* scales, const float* zeros) __attribute__((always_inline)) {
        for (int64_t word = 0; word < chunk_words; ++word, words += kWidth, out += in_word * width) {
          prefetch_row(words);
          for (int64_t column = 0; column < width; column += kLanes) {
            IntVec codes = load_ints(words + column);
            const Vec scale = load(scales + column);
            const Vec zero = load(zeros + column);
            for (int i = 0; i < in_word; i += 4) {
              WHIMBREL_UNROLL
              for (int j = 0; j < 4; ++j, codes = shift_down(codes, bits))
                store(out + (i + j) * width + column, (to_float(codes & ((1 << bits) - 1)) - zero) * scale);
            }
          }
        }
      });
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(prepare_row, decltype(prepare_block_row))
WHIMBREL_SIMD_DECLARE(multiply_panel, decltype(multiply_block_panel))
WHIMBREL_SIMD_DECLARE(widen_panel, decltype(widen_block_panel))

void prepare_block_row(const float* values, int64_t depth, const BlockWeights::Panel& panel, int64_t row, float* placed,
                       int8_t* rounded, float* scales, float* sums) {
  WHIMBREL_SIMD_PICK(prepare_row)(values, depth, panel, row, placed, rounded, scales, sums);
}

void multiply_block_panel(const BlockRows& a, const BlockWeights::Panel& panel, int64_t columns, float* out,
                          int64_t out_stride, const Epilogue& epilogue) {
  WHIMBREL_SIMD_PICK(multiply_panel)(a, panel, columns, out, out_stride, epilogue);
}

void widen_block_panel(const BlockWeights::Panel& panel, int64_t columns, float* out) {
  WHIMBREL_SIMD_PICK(widen_panel)(panel, columns, out);
}

}  // namespace whimbrel::cpu
#endif
