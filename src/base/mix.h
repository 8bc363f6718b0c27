#pragma once

#include <cstdint>
#include <string_view>

namespace whimbrel {

// Folds a number into a state, so that every bit of both moves every bit of the result. It is the same on every
// platform, which std::hash is not. The constants are those of SplitMix64.
constexpr uint64_t mix(uint64_t state, uint64_t number) {
  uint64_t bits = state + (number + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

constexpr uint64_t mix(uint64_t state, std::string_view text) {
  for (const char letter : text) state = mix(state, static_cast<unsigned char>(letter));
  return state;
}

}  // namespace whimbrel
