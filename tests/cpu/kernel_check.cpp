#include "kernel_check.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <new>
#include <numbers>
#include <random>

namespace whimbrel::cpu {
namespace {

constexpr size_t kGuardFloats = 64;
constexpr float kGuard = -7.25e20F;

// Their count shares no factor with the three uses of the residual or the two of the bias.
constexpr Activation kActivations[] = {{},
                                       {ActivationKind::Relu},
                                       {ActivationKind::Gelu},
                                       {ActivationKind::Clip, -0.5F, 1.5F},
                                       {ActivationKind::LeakyRelu, 0.1F}};

size_t page_bytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

void expect_close(const std::vector<float>& actual, const std::vector<double>& expected, double limit) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const bool same = std::isnan(expected[i]) ? std::isnan(actual[i])
                                              : actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= limit;
    if (!same) FAIL() << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
}

}  // namespace

std::vector<Variant> tested_variants() {
  return std::getenv("WHIMBREL_TEST_CPU") != nullptr ? std::vector{active_variant()} : available_variants();
}

GuardedFloats::GuardedFloats(const std::vector<float>& values)
    : size_(values.size()),
      mapped_bytes_(((size_ + kGuardFloats) * sizeof(float) / page_bytes() + 2) * page_bytes()),
      mapping_(mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ == MAP_FAILED) throw std::bad_alloc();
  void* end = static_cast<char*>(mapping_) + mapped_bytes_ - page_bytes();
  mprotect(end, page_bytes(), PROT_NONE);
  data_ = static_cast<float*>(end) - size_;
  std::fill_n(data_ - kGuardFloats, kGuardFloats, kGuard);
  std::copy(values.begin(), values.end(), data_);
}

GuardedFloats::~GuardedFloats() { munmap(mapping_, mapped_bytes_); }

bool GuardedFloats::guard_is_intact() const { return std::count(data_ - kGuardFloats, data_, kGuard) == kGuardFloats; }

std::vector<float> random_floats(int64_t count, int seed) {
  std::mt19937 engine(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(engine() >> 8) / (1 << 23) - 1;
  return values;
}

std::vector<char> misaligned(const std::vector<float>& values) {
  std::vector<char> bytes(values.size() * sizeof(float) + 1);
  std::copy_n(reinterpret_cast<const char*>(values.data()), bytes.size() - 1, bytes.begin() + 1);
  return bytes;
}

double reference_activation(const Activation& activation, double x) {
  const double alpha = activation.alpha;
  const double beta = activation.beta;
  switch (activation.kind) {
    case ActivationKind::None:
      return x;
    case ActivationKind::Relu:
      return x < 0 ? 0 : x;
    case ActivationKind::Clip:
      return std::min(std::max(x, alpha), beta);
    case ActivationKind::LeakyRelu:
      return x < 0 ? alpha * x : x;
    case ActivationKind::Sigmoid:
      return 1 / (1 + std::exp(-x));
    case ActivationKind::Tanh:
      return std::tanh(x);
    case ActivationKind::HardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case ActivationKind::HardSwish:
      return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
    case ActivationKind::Silu:
      return x / (1 + std::exp(-alpha * x));
    case ActivationKind::Gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case ActivationKind::GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  }
  return x;
}

EpilogueCase::EpilogueCase(int index, int64_t rows, int64_t columns, int64_t stride)
    : index_(index),
      stride_(stride),
      initial_(random_floats(rows == 0 ? 0 : (rows - 1) * stride + columns, 101)),
      bias_(random_floats(columns, 102)),
      residual_(index % 3 == 2 ? initial_ : random_floats(static_cast<int64_t>(initial_.size()), 103)) {}

Epilogue EpilogueCase::epilogue(const float* out) const {
  const float* const residuals[] = {nullptr, residual_.data(), out};
  return {index_ % 2 == 1 ? bias_.data() : nullptr, residuals[index_ % 3], stride_, kActivations[index_ % 5]};
}

double EpilogueCase::apply(double sum, int64_t row, int64_t column) {
  if (index_ % 2 == 1) sum += bias_[column];
  if (index_ % 3 != 0) sum += residual_[row * stride_ + column];
  magnitude_ = std::max(magnitude_, std::abs(sum));
  return reference_activation(kActivations[index_ % 5], sum);
}

void check_kernel(const std::vector<float>& initial, const std::vector<double>& expected, double tolerance,
                  const std::function<void(float*, Compute&)>& kernel, double magnitude) {
  // Long-lived, so that a kernel meets the leftovers of others in its scratch memory.
  static Compute computes[] = {Compute(1), Compute(2), Compute(64)};
  double largest = magnitude;
  for (const double value : expected) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (const Variant variant : tested_variants()) {
    SCOPED_TRACE(variant_name(variant));
    const ScopedVariant scoped(variant);
    std::vector<float> first;
    for (Compute& compute : computes) {
      const GuardedFloats out(initial);
      kernel(out.data(), compute);
      ASSERT_TRUE(out.guard_is_intact());
      if (compute.threads() == 1) {
        first = out.values();
        expect_close(first, expected, tolerance * largest);
      } else if (!first.empty()) {
        ASSERT_EQ(std::memcmp(first.data(), out.data(), first.size() * sizeof(float)), 0)
            << compute.threads() << " threads";
      }
    }
  }
}

}  // namespace whimbrel::cpu
