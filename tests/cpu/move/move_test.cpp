#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_check.h"
#include "cpu/move/transpose.h"

namespace whimbrel::cpu {
namespace {

TEST(Move, TranspositionPutsEveryElementInItsPlace) {
  for_each_shape([](const GuardedFloats& x, int64_t length, int64_t inner) {
    std::vector<double> expected(2 * length * inner);
    for (int64_t i = 0; i < expected.size(); ++i) {
      expected[(i / (length * inner) * inner + i % inner) * length + i / inner % length] = x[i];
    }
    check(expected, 0, [&](float* out, Compute& compute) {
      transpose(x.data(), out, {2, length, inner}, {0, 2, 1}, 4, compute);
    });
  });
}

}  // namespace
}  // namespace whimbrel::cpu
