#include "cpu/gemm/gemm.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>

#include "base/threads/loop_meter.h"
#include "cpu/simd/variant.h"
#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

constexpr double kTolerance = 3e-6;

struct Sizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

testing::Message describe(const Sizes& s, int index) {
  return testing::Message() << s.rows << " x " << s.columns << " x " << s.depth << ", case " << index;
}

// Dense, transposed, or with no unit stride at all.
std::array<int64_t, 2> strides_of(int layout, int64_t rows, int64_t columns) {
  const std::array<int64_t, 2> layouts[] = {{columns, 1}, {1, rows}, {2 * columns + 1, 2}};
  return layouts[layout % 3];
}

int64_t extent(const std::array<int64_t, 2>& strides, int64_t rows, int64_t columns) {
  return rows * columns == 0 ? 0 : (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1;
}

double dot(const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t depth) {
  double sum = 0;
  for (int64_t k = 0; k < depth; ++k) sum += static_cast<double>(a[k * a_step]) * b[k * b_step];
  return sum;
}

void check_gemm(const Sizes& s, int index) {
  SCOPED_TRACE(describe(s, index));
  const int64_t a_stride = s.depth + index % 4;
  const int64_t out_stride = s.columns + index % 7;
  const auto b_strides = strides_of(index / 3, s.depth, s.columns);
  const GuardedFloats a(random_floats(s.rows * a_stride, 1));
  const std::vector<float> b = random_floats(extent(b_strides, s.depth, s.columns), 2);
  const std::vector<float> scales = random_floats(s.columns, 3);
  const std::vector<char> b_bytes = misaligned(b);
  EpilogueCase finish(index, s.rows, s.columns, out_stride);
  std::vector<double> expected(finish.initial().begin(), finish.initial().end());
  for (int64_t i = 0; i < s.rows; ++i) {
    for (int64_t j = 0; j < s.columns; ++j) {
      const double sum = s.depth == 0 ? 0 : dot(&a[i * a_stride], 1, &b[j * b_strides[1]], b_strides[0], s.depth);
      expected[i * out_stride + j] = finish.apply(sum * 0.5 * scales[j], i, j);
    }
  }
  check_kernel(
      finish.initial(), expected, kTolerance,
      [&](float* out, Compute& compute) {
        const PackedMatrix packed(
            {{b_bytes.data() + 1, b_strides[0], b_strides[1]}, s.depth, s.columns, 0.5F, scales.data()}, compute);
        gemm(a.data(), s.rows, a_stride, {&packed, out, out_stride, finish.epilogue(out)}, compute);
      },
      finish.magnitude());
}

TEST(Gemm, MatchesANaiveProductAtSizesAroundTheTile) {
  int index = 0;
  for (const int64_t rows : {0, 1, 2, 3, 4, 5, 6, 7, 13}) {
    for (const int64_t columns : {0, 1, 7, 8, 9, 16, 17, 33, 48, 63, 64, 65, 150}) {
      for (const int64_t depth : {0, 1, 4, 19}) check_gemm({rows, columns, depth}, index += 7);
    }
  }
}

TEST(Gemm, MatchesANaiveProductAcrossCacheBlocksAndTasks) {
  int index = 0;
  for (const Sizes& s :
       {Sizes{1, 300, 2100}, {2, 200, 1100}, {20, 70, 2500}, {800, 40, 24}, {410, 70, 130}, {9, 700, 200}}) {
    check_gemm(s, index += 1);
    check_gemm(s, index += 7);
  }
}

TEST(Gemm, FewRowsGiveTheSameBitsWhenCutIntoStripsOfPanels) {
  int index = 0;
  for (const Sizes& s : {Sizes{1, 576, 576}, {2, 192, 1300}, {1, 64, 2100}}) {
    for (int i = 0; i < 3; ++i) check_gemm(s, index += 1);
  }
}

TEST(Gemm, OneRowHasATaskForEachCacheLineOfItsOutput) {
  const std::vector<float> a = random_floats(576, 1);
  const std::vector<float> b = random_floats(int64_t{576} * 576, 2);
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scope(variant);
    const PackedMatrix packed({{b.data(), 576}, 576, 576});
    std::vector<float> out(576);
    LoopMeter meter;
    Compute compute(64);
    compute.measure(&meter, true);
    gemm(a.data(), 1, 576, {&packed, out.data(), 576}, compute);
    EXPECT_GE(meter.totals().tasks, 576 / 16) << variant_name(variant);
  }
}

// A kernel that shares no size with the real ones: doubles for weights, in panels of 10 columns, 3 deep at a time.
constexpr int64_t kOddPanel = 10;

bool pack_doubles(const Weights& weights, void* panels) {
  const auto* source = static_cast<const float*>(weights.source.data);
  const int64_t depth = round_up(weights.depth, 3);
  for (int64_t i = 0; i < round_up(weights.columns, kOddPanel) * depth; ++i) {
    const int64_t k = i / kOddPanel % depth;
    const int64_t column = i / kOddPanel / depth * kOddPanel + i % kOddPanel;
    const bool is_padding = k >= weights.depth || column >= weights.columns;
    static_cast<double*>(panels)[i] = is_padding ? 0 : source[k * weights.source.row_stride + column];
  }
  return true;
}

void multiply_doubles(const MatrixBlock& block) {
  EXPECT_EQ(block.first_column % kOddPanel, 0);
  for (int64_t i = 0; i < block.rows * block.columns; ++i) {
    const int64_t row = i / block.columns;
    const int64_t column = i % block.columns;
    const double* b =
        static_cast<const double*>(block.panels) + (block.first_column + column - column % kOddPanel) * block.depth;
    double sum = block.epilogue.bias[column];
    for (int64_t k = 0; k < block.depth; ++k)
      sum += static_cast<const float*>(block.a)[row * block.a_stride + k] * b[k * kOddPanel + column % kOddPanel];
    block.out[row * block.out_stride + column] = static_cast<float>(sum);
  }
}

TEST(Gemm, DrivesAKernelOfAnyTileShapeAndStorageType) {
  static constexpr ProductKernel kOdd{.weight_type = ElementType::Float64,
                                      .activation_type = ElementType::Float32,
                                      .tile = {5, kOddPanel, kOddPanel},
                                      .depth_multiple = 3,
                                      .pack = pack_doubles,
                                      .multiply = multiply_doubles};
  const Sizes s{23, 275, 700};
  const std::vector<float> a = random_floats(s.rows * s.depth, 1);
  const std::vector<float> b = random_floats(s.depth * s.columns, 2);
  const std::vector<float> bias = random_floats(s.columns, 3);
  std::vector<double> expected(s.rows * s.columns);
  for (int64_t i = 0; i < expected.size(); ++i)
    expected[i] = dot(&a[i / s.columns * s.depth], 1, &b[i % s.columns], s.columns, s.depth) + bias[i % s.columns];
  check_kernel(std::vector<float>(expected.size()), expected, kTolerance, [&](float* out, Compute& compute) {
    const PackedMatrix packed({{b.data(), s.columns}, s.depth, s.columns}, compute, kOdd);
    gemm(a.data(), s.rows, s.depth, {&packed, out, s.columns, {.bias = bias.data()}}, compute);
  });
}

TEST(Gemm, SeveralMatricesShareOneLeftFactor) {
  constexpr int64_t kRows = 40;
  constexpr int64_t kDepth = 150;
  constexpr int64_t kEdges[] = {0, 70, 70, 75, 210};
  const std::vector<float> a = random_floats(kRows * kDepth, 1);
  const std::vector<float> b = random_floats(kDepth * 210, 2);
  const std::vector<float> bias = random_floats(210, 3);
  std::vector<double> expected(kRows * 210);
  for (int64_t i = 0; i < kRows * 210; ++i)
    expected[i] = dot(&a[i / 210 * kDepth], 1, &b[i % 210], 210, kDepth) + bias[i % 210];
  check_kernel(std::vector<float>(expected.size()), expected, kTolerance, [&](float* out, Compute& compute) {
    PackedMatrix parts[4];
    Product products[4];
    for (int i = 0; i < 4; ++i) {
      parts[i] = PackedMatrix({{&b[kEdges[i]], 210, 1}, kDepth, kEdges[i + 1] - kEdges[i]});
      products[i] = {&parts[i], out + kEdges[i], 210, {.bias = &bias[kEdges[i]]}};
    }
    gemm(a.data(), kRows, kDepth, products, compute);
  });
}

TEST(Gemm, ANanSurvivesRelu) {
  const float a[] = {std::numeric_limits<float>::quiet_NaN(), -1};
  const float b = 2;
  check_kernel({1, 1}, {a[0], 0}, 0, [&](float* out, Compute& compute) {
    const PackedMatrix packed({{&b}, 1, 1});
    gemm(a, 2, 1, {&packed, out, 1, {.activation = {ActivationKind::Relu}}}, compute);
  });
}

TEST(Gemm, FlushesDenormalsAndRestoresTheCallersMode) {
  const volatile float tiny = 1e-40F;
  const float a = tiny;
  const float b = 1e10F;
  check_kernel({1}, {0}, 0, [&](float* out, Compute& compute) {
    const PackedMatrix packed({{&b}, 1, 1});
    gemm(&a, 1, 1, {&packed, out, 1}, compute);
    EXPECT_GT(tiny * b, 0);
  });
}

void check_batched(const Sizes& s, int index) {
  SCOPED_TRACE(describe(s, index));
  constexpr int64_t kBatches = 3;
  const auto a_strides = strides_of(index, s.rows, s.depth);
  const auto b_strides = strides_of(index / 3, s.depth, s.columns);
  const int64_t a_size = extent(a_strides, s.rows, s.depth);
  const int64_t b_size = extent(b_strides, s.depth, s.columns);
  const int64_t a_step = index % 4 == 0 ? 0 : a_size;
  const int64_t b_offsets[kBatches] = {b_size, b_size, 0};
  const GuardedFloats a(random_floats(2 * a_step + a_size, 1));
  const GuardedFloats b(random_floats(2 * b_size, 2));
  const float alpha = index % 2 == 0 ? 1 : -0.75F;
  EpilogueCase finish(index / 2, kBatches * s.rows, s.columns, s.columns);
  std::vector<double> expected;
  for (int64_t row = 0; row < kBatches * s.rows; ++row) {
    for (int64_t j = 0; j < s.columns; ++j) {
      const double sum = dot(a.data() + row / s.rows * a_step + row % s.rows * a_strides[0], a_strides[1],
                             b.data() + b_offsets[row / s.rows] + j * b_strides[1], b_strides[0], s.depth);
      expected.push_back(finish.apply(sum * alpha, row, j));
    }
  }
  check_kernel(
      finish.initial(), expected, kTolerance,
      [&](float* out, Compute& compute) {
        batched_gemm({kBatches,
                      s.rows,
                      s.columns,
                      s.depth,
                      {a.data(), a_strides[0], a_strides[1], a_step},
                      {b.data(), b_strides[0], b_strides[1], 0, b_offsets},
                      alpha,
                      out,
                      finish.epilogue(out)},
                     compute);
      },
      finish.magnitude());
}

TEST(BatchedGemm, MatchesANaiveProductInEveryLayout) {
  int index = 0;
  for (const Sizes& s : {Sizes{0, 3, 3},
                         {3, 0, 3},
                         {2, 5, 0},
                         {7, 5, 0},
                         {1, 1, 1},
                         {1, 1, 40},
                         {1, 300, 70},
                         {3, 45, 17},
                         {4, 1, 9},
                         {17, 33, 35},
                         {110, 70, 40}}) {
    for (int layouts = 0; layouts < 9; ++layouts) check_batched(s, index++);
  }
}

}  // namespace
}  // namespace whimbrel::cpu
