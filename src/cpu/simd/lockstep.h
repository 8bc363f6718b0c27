// A function like exp is one long chain of dependent steps, and a CPU does not look far enough ahead to overlap many
// such chains. A `Lockstep` is several vectors that take each step together; the templates in math.h accept it.
#pragma once

#include <type_traits>

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

// With more, the live values and the constants of a polynomial no longer fit the registers.
inline constexpr int kLockstep = 4;

struct Lockstep {
  Vec vectors[kLockstep];
};

template <typename... Operands>
concept InLockstep = (std::is_same_v<Operands, Lockstep> || ...);

WHIMBREL_INLINE Vec member(const Lockstep& operand, int index) { return operand.vectors[index]; }
WHIMBREL_INLINE Vec member(Vec operand, int /*index*/) { return operand; }
WHIMBREL_INLINE Vec member(float operand, int /*index*/) { return splat(operand); }

// Applies one step to each vector in turn. An operand that is a `Vec` or a number goes with all of them.
template <typename Step, typename... Operands>
WHIMBREL_INLINE Lockstep step_together(Step step, const Operands&... operands) {
  Lockstep result;
  WHIMBREL_UNROLL
  for (int i = 0; i < kLockstep; ++i) {
    Vec value = step(member(operands, i)...);
#if (defined(WHIMBREL_SIMD_AVX2) || defined(WHIMBREL_SIMD_AVX512)) && !defined(__clang__)
    asm volatile("" : "+v"(value));  // Stops GCC from sorting the steps back into chains.
#endif
    result.vectors[i] = value;
  }
  return result;
}

template <typename A, typename B>
requires InLockstep<A, B> WHIMBREL_INLINE Lockstep operator+(const A& a, const B& b) {
  return step_together([](Vec x, Vec y) { return x + y; }, a, b);
}

template <typename A, typename B>
requires InLockstep<A, B> WHIMBREL_INLINE Lockstep operator-(const A& a, const B& b) {
  return step_together([](Vec x, Vec y) { return x - y; }, a, b);
}

template <typename A, typename B>
requires InLockstep<A, B> WHIMBREL_INLINE Lockstep operator*(const A& a, const B& b) {
  return step_together([](Vec x, Vec y) { return x * y; }, a, b);
}

template <typename A, typename B, typename C>
requires InLockstep<A, B, C> WHIMBREL_INLINE Lockstep fma(const A& a, const B& b, const C& c) {
  return step_together([](Vec x, Vec y, Vec z) { return fma(x, y, z); }, a, b, c);
}

WHIMBREL_INLINE Lockstep max(Vec a, const Lockstep& b) {
  return step_together([](Vec x, Vec y) { return max(x, y); }, a, b);
}

// The same on plain vectors, so that a template can hand a few steps to either kind.
template <typename Step, typename... Operands>
WHIMBREL_INLINE auto steps(Step step, const Operands&... operands) {
  if constexpr (InLockstep<Operands...>) {
    return step_together(step, operands...);
  } else {
    return step(operands...);
  }
}

WHIMBREL_SIMD_END
