// What sentence-transformers does after the model: it pools the tokens' vectors into one, and may transform that.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace whimbrel::text {

enum class Pooling { Cls, Max, Mean, MeanSqrtLength, WeightedMean, LastToken };

// As sentence-transformers names them. Throws InvalidArgument for any other.
Pooling parse_pooling(std::string_view name);
std::string_view name_of(Pooling pooling);

// Appends `width` numbers, from a row of that many for each token. The first `skipped` rows are left out.
void pool(Pooling pooling, std::span<const float> states, size_t width, size_t skipped, std::vector<float>& pooled);

// To a length of 1. Zeros stay zeros.
void normalize(std::span<float> vector);

// A step after pooling.
using Transform = std::function<void(std::vector<float>&)>;

// `weights` has a row for each number of `bias`. `activation` is the name of its class in torch.
Transform dense_layer(std::vector<float> weights, std::vector<float> bias, std::string_view activation);

}  // namespace whimbrel::text
