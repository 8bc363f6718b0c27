#pragma once

namespace whimbrel::cpu {

// Keys' cubic convolution kernel at a distance that is not negative. `a` is its slope at 1.
template <class T>
T cubic_weight(T distance, T a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace whimbrel::cpu
