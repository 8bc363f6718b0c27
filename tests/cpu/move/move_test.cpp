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

TEST(Move, ElementsOfEverySizeAreTransposedAtEveryWidth) {
  const Compute compute;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const int64_t size : {1, 2, 4, 8, 16}) {
      for (const int64_t rows : {2, 3, 4, 9, 16, 37, 150}) {
        for (const int64_t columns : {2, 3, 4, 8, 17, 131}) {
          std::vector<uint8_t> in(rows * columns * size);
          for (size_t i = 0; i < in.size(); ++i) in[i] = i % 251;
          std::vector<uint8_t> out(in.size());
          transpose(in.data(), out.data(), {rows, columns}, {1, 0}, size, compute);
          for (int64_t i = 0; i < rows * columns; ++i) {
            const uint8_t* moved = &out[(i % columns * rows + i / columns) * size];
            ASSERT_TRUE(std::equal(moved, moved + size, &in[i * size])) << size << " bytes, " << rows << "x" << columns;
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace whimbrel::cpu
