#include "cpu/blocks/block_panel.h"

#include <algorithm>
#include <array>

#include "cpu/activation/activate.h"
#include "cpu/blocks/block_scales.h"
#include "cpu/int8/code_writer.h"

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

// It spares each panel its divisions.
WHIMBREL_INLINE int64_t chunks_in(int64_t count, const Panel& panel) {
  return chunk_length(panel.block) == 32 ? count / 32 : count / 16;
}

// Calls body(chunk, block, zeros) for each chunk of the depth.
template <typename Body>
WHIMBREL_INLINE void for_each_chunk(const Panel& panel, Body body) {
  const int64_t chunks = chunks_in(panel.depth, panel);
  const int64_t in_block = chunks_in(panel.block, panel);
  const float* zeros = panel.zeros;
  for (int64_t chunk = 0, block = 0, left = in_block; chunk < chunks; ++chunk) {
    body(chunk, block, zeros);
    if (--left > 0) continue;
    left = in_block;
    ++block;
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
      panel, [&](int64_t chunk, int64_t block, const float* zeros) __attribute__((always_inline)) {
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
        Vec scales[kVectors];
        load_block_scales(panel, block, scales);
        WHIMBREL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          WHIMBREL_UNROLL
          for (int chain = 1; chain < kChains; ++chain) sums[0][v] += sums[chain][v];
          const Vec centred = fma(load(zeros + v * kLanes), splat(-a_sums[chunk]), sums[0][v]);
          totals[v] = fma(centred, scales[v], totals[v]);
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

// A byte's two nibbles are two codes of 4 bits, or the halves of one of 8, which then have a sum each.
template <int kBits, int kRows, bool kVnni>
void multiply_rounded(const BlockRows& a, int64_t row, const Panel& panel, Totals& totals) {
  constexpr int kSums = kBits / 4;
  const int64_t length = chunk_length(panel.block);
  const int64_t depth = panel.depth;
  const int64_t chunks = chunks_in(depth, panel);
  const int8_t* bytes = a.rounded + row * depth;
  const float* a_scales = a.scales + row * chunks;
  const float* a_sums = a.sums + row * chunks;
  const uint32_t* words = panel.words;
  Vec own_totals[kRows][kVectors] = {};
  for_each_chunk(
      panel, [&](int64_t chunk, int64_t block, const float* zeros) __attribute__((always_inline)) {
        IntVec sums[kSums][kRows][kVectors] = {};
        for (const int8_t* end = bytes + length; bytes < end; bytes += 32 / kBits, words += kWidth) {
          prefetch_row(words);
          WHIMBREL_UNROLL
          for (int half = 0; half < 2; ++half) {
            IntVec codes[kVectors];
            WHIMBREL_UNROLL
            for (int v = 0; v < kVectors; ++v)
              codes[v] = shift_down(load_ints(words + v * kLanes), 4 * half) & 0x0F0F0F0F;
            WHIMBREL_UNROLL
            for (int r = 0; r < kRows; ++r) {
              const IntVec four = splat_four_bytes(bytes + r * depth + (kBits == 4 ? 4 * half : 0));
              WHIMBREL_UNROLL
              for (int v = 0; v < kVectors; ++v) accumulate_nibbles<kVnni>(sums[half % kSums][r][v], codes[v], four);
            }
          }
        }
        Vec scales[kVectors];
        load_block_scales(panel, block, scales);
        WHIMBREL_UNROLL
        for (int r = 0; r < kRows; ++r) {
          WHIMBREL_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Vec sum = nibble_total<kVnni>(sums[0][r][v]);
            if constexpr (kBits == 8) sum = fma(nibble_total<kVnni>(sums[1][r][v]), splat(16), sum);
            const Vec centred = fma(load(zeros + v * kLanes), splat(-a_sums[r * chunks + chunk]), sum);
            own_totals[r][v] = fma(centred, scales[v] * a_scales[r * chunks + chunk], own_totals[r][v]);
          }
        }
      });
  std::memcpy(totals, own_totals, sizeof own_totals);
}

// Takes as many of the rows from `row` on as the registers allow, and tells how many.
template <bool kVnni>
int64_t multiply_some_rounded(const BlockRows& a, int64_t row, const Panel& panel, Totals& totals) {
  constexpr std::array kNibbles{multiply_rounded<4, 1, kVnni>, multiply_rounded<4, 2, kVnni>,
                                multiply_rounded<4, 3, kVnni>, multiply_rounded<4, kMostRows, kVnni>};
  constexpr std::array kBytes{multiply_rounded<8, 1, kVnni>, multiply_rounded<8, 2, kVnni>};
  const int64_t rows = std::min(a.rows - row, panel.bits == 4 ? std::ssize(kNibbles) : std::ssize(kBytes));
  (panel.bits == 4 ? kNibbles[rows - 1] : kBytes[rows - 1])(a, row, panel, totals);
  return rows;
}

// For 4 bits, each eight codes are reordered as the nibbles of the weights come.
void round_chunk(const float* values, int64_t length, int bits, int8_t* bytes, float& scale, float& sum) {
  using Sixteen = int8_t __attribute__((vector_size(16)));
  IntVec largest{};
  for (int64_t i = 0; i < length; i += kLanes) largest = larger_magnitudes(largest, load(values + i));
  const SymmetricScale found(largest);
  scale = found.scale;
  Vec total{};
  for (int64_t i = 0; i < length; i += kLanes) {
    const IntVec rounded = round_to_int(min(max(load(values + i) * found.inverse, splat(-127)), splat(127)), 0);
    store_narrow(reinterpret_cast<uint8_t*>(bytes + i), rounded & 255, kLanes);
    total += to_float(rounded);
  }
  sum = reduce_sum(total);
  for (int64_t i = 0; i < length && bits == 4; i += sizeof(Sixteen)) {
    Sixteen codes;
    std::memcpy(&codes, bytes + i, sizeof codes);
    codes = __builtin_shufflevector(codes, codes, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    std::memcpy(bytes + i, &codes, sizeof codes);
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
      round_chunk(padded, length, panel.bits, rounded + row * panel.depth + k, scales[chunk], sums[chunk]);
    }
  }
}

void multiply_panels(const BlockRows& a, const Panel& first, int64_t columns, float* out, int64_t out_stride,
                     const Epilogue& epilogue) {
  constexpr bool kVnni = kVariant == Variant::Avx2;  // The others have one form of bytes.
  const auto multiply_rounded =
      kVnni && has_dot_products() ? multiply_some_rounded<kVnni> : multiply_some_rounded<false>;
  const auto multiply_floats = first.bits == 4   ? multiply_placed<4>
                               : first.bits == 8 ? multiply_placed<8>
                                                 : multiply_placed<2>;
  const int64_t chunks = first.depth / chunk_length(first.block);
  const int64_t blocks = divide_up(first.depth, first.block);
  // A panel is too narrow for the activation's vectors to overlap.
  const Epilogue linear{epilogue.bias, epilogue.residual, epilogue.residual_stride};
  Panel panel = first;
  for (int64_t column = 0; column < columns; column += kWidth) {
    for (int64_t row = 0, rows = 1; row < a.rows; row += rows) {
      Totals totals;
      if (a.rounded != nullptr) {
        rows = multiply_rounded(a, row, panel, totals);
      } else {
        multiply_floats(a.placed + row * panel.depth, a.sums + row * chunks, panel, totals[0]);
      }
      finish_rows(totals, rows, std::min(kWidth, columns - column), linear.at(row, column),
                  out + row * out_stride + column, out_stride);
    }
    panel.words += kWidth * panel.depth * panel.bits / 32;
    panel.scales = static_cast<const char*>(panel.scales) + kWidth * blocks * panel.scale_bytes();
    panel.zeros += panel.zero_step * blocks;
  }
  if (epilogue.activation.kind != ActivationKind::None)
    activate_rows(epilogue.activation, out, out, a.rows, columns, out_stride);
}

void widen_panel(const Panel& panel, int64_t columns, float* out) {
  const int64_t width = (columns + kLanes - 1) / kLanes * kLanes;
  const int bits = panel.bits;
  const int in_word = 32 / bits;
  const int64_t chunk_words = chunk_length(panel.block) / in_word;
  const uint32_t* words = panel.words;
  for_each_chunk(
      panel, [&](int64_t, int64_t block, const float* zeros) __attribute__((always_inline)) {
        Vec scales[kVectors];
        load_block_scales(panel, block, scales);
        for (int64_t word = 0; word < chunk_words; ++word, words += kWidth, out += in_word * width) {
          prefetch_row(words);
          for (int64_t column = 0; column < width; column += kLanes) {
            IntVec codes = load_ints(words + column);
            const Vec scale = scales[column / kLanes];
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
WHIMBREL_SIMD_DECLARE(multiply_panels, decltype(multiply_block_panels))
WHIMBREL_SIMD_DECLARE(widen_panel, decltype(widen_block_panel))

void prepare_block_row(const float* values, int64_t depth, const BlockWeights::Panel& panel, int64_t row, float* placed,
                       int8_t* rounded, float* scales, float* sums) {
  WHIMBREL_SIMD_PICK(prepare_row)(values, depth, panel, row, placed, rounded, scales, sums);
}

void multiply_block_panels(const BlockRows& a, const BlockWeights::Panel& first, int64_t columns, float* out,
                           int64_t out_stride, const Epilogue& epilogue) {
  WHIMBREL_SIMD_PICK(multiply_panels)(a, first, columns, out, out_stride, epilogue);
}

void widen_block_panel(const BlockWeights::Panel& panel, int64_t columns, float* out) {
  WHIMBREL_SIMD_PICK(widen_panel)(panel, columns, out);
}

}  // namespace whimbrel::cpu
#endif
