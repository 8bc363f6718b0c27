// AMX's eight tile registers. The wide variant has a software model of them, which follows Intel's description of each
// instruction, so that any machine can test the code above them.
#pragma once

#include "cpu/gemm/amx_sizes.h"
#include "cpu/simd/simd.h"

#if defined(WHIMBREL_SIMD_AVX512) || defined(WHIMBREL_SIMD_WIDE)
#define WHIMBREL_SIMD_HAS_AMX
WHIMBREL_SIMD_BEGIN

enum class TileDot {
  Bytes,  // Unsigned by signed, into int32.
  Pairs,  // bfloat16, into float32.
};

// What `ldtilecfg` reads. The eight registers are full-sized, and the other entries must be 0.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
inline constexpr TileConfig kTileConfig;
static_assert(sizeof kTileConfig == 64);

// The calling thread's registers, for the object's life. Strides are in bytes.
class Tiles {
 public:
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;

#if defined(WHIMBREL_SIMD_AVX512)
  WHIMBREL_INLINE Tiles() { asm volatile("ldtilecfg %0" : : "m"(kTileConfig)); }
  // Registers in use slow down each switch of threads, and keep the core from sleeping deeply.
  ~Tiles() { asm volatile("tilerelease"); }

  template <int kTile>
  WHIMBREL_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  WHIMBREL_INLINE void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kTile>
  WHIMBREL_INLINE void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }

  // sums[m][n] += the dot products of the words left[m][k] and right[k][n], over k.
  template <TileDot kDot, int kSums, int kLeft, int kRight>
  WHIMBREL_INLINE void dot() {
    if constexpr (kDot == TileDot::Bytes) {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
    }
  }
#else
  Tiles() { std::memset(words_, 0xFF, sizeof words_); }
  ~Tiles() = default;

  template <int kTile>
  void zero() {
    std::memset(words_[kTile], 0, sizeof words_[kTile]);
  }

  template <int kTile>
  void load(const void* from, int64_t stride) {
    for (int row = 0; row < kTileConfig.rows[kTile]; ++row)
      std::memcpy(&words_[kTile][row], static_cast<const char*>(from) + row * stride, kTileConfig.row_bytes[kTile]);
  }

  template <int kTile>
  void store(void* to, int64_t stride) {
    for (int row = 0; row < kTileConfig.rows[kTile]; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, &words_[kTile][row], kTileConfig.row_bytes[kTile]);
  }

  template <TileDot kDot, int kSums, int kLeft, int kRight>
  void dot() {
    static_assert(kSums != kLeft && kSums != kRight && kLeft != kRight, "the instruction would fault");
    for (int m = 0; m < kAmxSide; ++m)
      (kDot == TileDot::Bytes ? add_bytes : add_pairs)(words_[kSums][m], words_[kLeft][m], words_[kRight]);
  }

 private:
  static void add_bytes(UintVec& sums, const UintVec& left, const UintVec* right) {
    for (int k = 0; k < kAmxSide; ++k) {
      for (int shift = 0; shift < 32; shift += 8) {
        const IntVec weights = reinterpret_cast<IntVec>(right[k] << (24 - shift)) >> 24;
        sums += reinterpret_cast<UintVec>(weights * static_cast<int32_t>(left[k] >> shift & 255));
      }
    }
  }

  // The lower and the upper numbers have a sum each, and those are added at the end.
  static void add_pairs(UintVec& sums, const UintVec& left, const UintVec* right) {
    const auto number = [](UintVec bits) { return reinterpret_cast<Vec>(bits & 0xFFFF0000U); };
    Vec lower{};
    Vec upper{};
    for (int k = 0; k < kAmxSide; ++k) {
      lower += number(left << 16)[k] * number(right[k] << 16);
      upper += number(left)[k] * number(right[k]);
    }
    sums = reinterpret_cast<UintVec>(reinterpret_cast<Vec>(sums) + (lower + upper));
  }

  UintVec words_[8][kAmxSide];
#endif
};

WHIMBREL_SIMD_END
#endif
