// A file named *.simd.cpp is compiled once for each variant. It looks like activation.simd.cpp:
//
//   #include ...                  every #include comes first
//   WHIMBREL_SIMD_BEGIN           opens whimbrel::cpu::<variant>, with that variant's instructions
//   void kernel(...) { ... }
//   WHIMBREL_SIMD_END
//   #if WHIMBREL_SIMD_ONCE        true in one of the compilations: the place for the public function
//
// No file gets a -m flag. Only functions written between BEGIN and END use the wider instructions, and their names
// carry the variant, so an inline function of a shared header is the same baseline code in every object and the
// linker may keep any copy. For that reason a `Vec` must not pass through a function from outside (std::max, ...).
#pragma once

#include "cpu/simd/variant.h"

#define WHIMBREL_PRAGMA(...) _Pragma(#__VA_ARGS__)

#if defined(__clang__)
#define WHIMBREL_TARGET_PUSH(features) \
  WHIMBREL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define WHIMBREL_TARGET_POP WHIMBREL_PRAGMA(clang attribute pop)
#else
#define WHIMBREL_TARGET_PUSH(features) WHIMBREL_PRAGMA(GCC push_options) WHIMBREL_PRAGMA(GCC target(features))
#define WHIMBREL_TARGET_POP WHIMBREL_PRAGMA(GCC pop_options)
#endif

#if defined(WHIMBREL_SIMD_AVX512)
#define WHIMBREL_SIMD_VARIANT Avx512
#define WHIMBREL_SIMD_BEGIN \
  WHIMBREL_TARGET_PUSH("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq") namespace whimbrel::cpu::avx512 {
#define WHIMBREL_SIMD_END \
  }                       \
  WHIMBREL_TARGET_POP
#elif defined(WHIMBREL_SIMD_AVX2)
#define WHIMBREL_SIMD_VARIANT Avx2
#define WHIMBREL_SIMD_BEGIN WHIMBREL_TARGET_PUSH("avx2,fma,f16c") namespace whimbrel::cpu::avx2 {
#define WHIMBREL_SIMD_END \
  }                       \
  WHIMBREL_TARGET_POP
#elif defined(WHIMBREL_SIMD_WIDE)
#define WHIMBREL_SIMD_VARIANT Wide
#define WHIMBREL_SIMD_BEGIN namespace whimbrel::cpu::wide {
#define WHIMBREL_SIMD_END }
#else
#if defined(__aarch64__)
#define WHIMBREL_SIMD_NEON
#endif
#define WHIMBREL_SIMD_ONCE 1
#define WHIMBREL_SIMD_VARIANT Portable
#define WHIMBREL_SIMD_BEGIN namespace whimbrel::cpu::portable {
#define WHIMBREL_SIMD_END }
#endif

#ifndef WHIMBREL_SIMD_ONCE
#define WHIMBREL_SIMD_ONCE 0
#endif

// WHIMBREL_UNROLL unrolls a loop of constant length in full, which keeps an array of vectors in registers. The wide
// variant is there to be right and quick to compile, so it goes without.
#if defined(WHIMBREL_SIMD_WIDE)
#define WHIMBREL_INLINE inline
#define WHIMBREL_UNROLL
#else
#define WHIMBREL_INLINE inline __attribute__((always_inline))
#if defined(__clang__)
#define WHIMBREL_UNROLL WHIMBREL_PRAGMA(unroll)
#else
#define WHIMBREL_UNROLL WHIMBREL_PRAGMA(GCC unroll 32)
#endif
#endif
