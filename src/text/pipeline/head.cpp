#include "text/pipeline/head.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "text/json_file.h"

namespace whimbrel::text {
namespace {

constexpr std::string_view kPoolingNames[] = {"cls",          "max",      "mean", "mean_sqrt_len_tokens",
                                              "weightedmean", "lasttoken"};

using Activation = float (*)(float);

Activation activation_named(std::string_view name) {
  const std::string_view last = name.substr(name.rfind('.') + 1);
  if (last == "Identity") return [](float x) { return x; };
  if (last == "Tanh") return [](float x) { return std::tanh(x); };
  if (last == "ReLU") return [](float x) { return x < 0 ? 0 : x; };
  if (last == "Sigmoid") return [](float x) { return 1 / (1 + std::exp(-x)); };
  if (last == "GELU") return [](float x) { return x * std::erfc(-x / std::numbers::sqrt2_v<float>) / 2; };
  invalid("the activation '{}' is not supported; Identity, Tanh, ReLU, Sigmoid and GELU are", name);
}

float dot(const float* a, const float* b, size_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace

Pooling parse_pooling(std::string_view name) {
  const auto* found = std::find(std::begin(kPoolingNames), std::end(kPoolingNames), name);
  if (found == std::end(kPoolingNames))
    fail(ErrorCode::InvalidArgument, "the pooling is '{}', but must be one of {}", name,
         fmt::join(kPoolingNames, ", "));
  return static_cast<Pooling>(found - kPoolingNames);
}

std::string_view name_of(Pooling pooling) { return kPoolingNames[static_cast<int>(pooling)]; }

void pool(Pooling pooling, std::span<const float> states, size_t width, size_t skipped, std::vector<float>& pooled) {
  const size_t tokens = states.size() / width;
  pooled.resize(pooled.size() + width);
  // A text that is all prompt has nothing to pool.
  if (skipped >= tokens) return;
  float* const result = &pooled[pooled.size() - width];
  if (pooling == Pooling::Cls || pooling == Pooling::Max || pooling == Pooling::LastToken) {
    std::copy_n(&states[(pooling == Pooling::LastToken ? tokens - 1 : skipped) * width], width, result);
    for (size_t token = skipped + 1; pooling == Pooling::Max && token < tokens; ++token) {
      for (size_t i = 0; i < width; ++i) result[i] = std::max(result[i], states[token * width + i]);
    }
    return;
  }
  float total = 0;
  for (size_t token = skipped; token < tokens; ++token) {
    const float weight = pooling == Pooling::WeightedMean ? static_cast<float>(token + 1) : 1;
    const float* const state = &states[token * width];
#pragma omp simd
    for (size_t i = 0; i < width; ++i) result[i] += weight * state[i];
    total += weight;
  }
  if (pooling == Pooling::MeanSqrtLength) total = std::sqrt(total);
  for (size_t i = 0; i < width; ++i) result[i] /= total;
}

void normalize(std::span<float> vector) {
  constexpr float kShortest = 1e-12F;
  const float length = std::max(std::sqrt(dot(vector.data(), vector.data(), vector.size())), kShortest);
  for (float& value : vector) value /= length;
}

Transform dense_layer(std::vector<float> weights, std::vector<float> bias, std::string_view activation) {
  return [weights = std::move(weights), bias = std::move(bias),
          activate = activation_named(activation)](std::vector<float>& x) {
    if (x.size() * bias.size() != weights.size())
      invalid("a dense layer takes {} numbers, but is given {}", weights.size() / bias.size(), x.size());
    std::vector<float> y(bias.size());
    for (size_t i = 0; i < y.size(); ++i) y[i] = activate(dot(&weights[i * x.size()], x.data(), x.size()) + bias[i]);
    x = std::move(y);
  };
}

}  // namespace whimbrel::text
