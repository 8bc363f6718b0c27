// For the kernels that take arrays of any shape.
#pragma once

#include <gtest/gtest.h>

#include "kernel_check.h"

namespace whimbrel::cpu {

// Around each vector's width, and past a thread's grain.
constexpr int64_t kSizes[] = {1, 3, 8, 17, 64, 83, 300};

inline void check(const std::vector<double>& expected, double tolerance,
                  const std::function<void(float*, Compute&)>& kernel) {
  check_kernel(std::vector<float>(expected.size(), 7), expected, tolerance, kernel);
}

// Calls body(input, length, inner) for arrays of shape [2, length, inner].
inline void for_each_shape(const std::function<void(const GuardedFloats&, int64_t, int64_t)>& body) {
  for (const int64_t length : kSizes) {
    for (const int64_t inner : kSizes) {
      SCOPED_TRACE(testing::Message() << length << " x " << inner);
      body(GuardedFloats(random_floats(2 * length * inner, 1)), length, inner);
    }
  }
}

}  // namespace whimbrel::cpu
