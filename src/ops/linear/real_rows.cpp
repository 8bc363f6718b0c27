#include "ops/linear/real_rows.h"

#include <algorithm>

#include "ops/left_padding.h"

namespace whimbrel {
namespace {

// The real rows of a batch, and their places among themselves.
class RealRows {
 public:
  RealRows(const LeftPadding& padding, const Compute& compute) : padding_(padding), compute_(compute) {
    for (const int64_t length : padding.lengths) offsets_.push_back(offsets_.back() + length);
  }

  int64_t count() const { return offsets_.back(); }

  void gather(const float* all, float* real, int64_t width) const {
    compute_.parallel_for(std::ssize(padding_.lengths), [&](int64_t item, int /*worker*/) {
      const int64_t length = padding_.lengths[item];
      std::copy_n(all + ((item + 1) * padding_.length - length) * width, length * width, real + offsets_[item] * width);
    });
  }

  void spread(const float* real, float* all, int64_t width) const {
    compute_.parallel_for(std::ssize(padding_.lengths), [&](int64_t item, int /*worker*/) {
      const int64_t length = padding_.lengths[item];
      const float* first = real + offsets_[item] * width;
      float* to = all + item * padding_.length * width;
      for (int64_t row = length; row < padding_.length; ++row) to = std::copy_n(first, width, to);
      std::copy_n(first, length * width, to);
    });
  }

 private:
  const LeftPadding& padding_;
  const Compute& compute_;
  Shape offsets_{0};
};

}  // namespace

void multiply_real_rows(Call& io, const float* a, int64_t rows, std::span<const WeightProduct> products) {
  const LeftPadding* padding = io.left_padding();
  if (padding == nullptr || rows != std::ssize(padding->lengths) * padding->length)
    return multiply_rows(io, a, rows, products);

  const RealRows real(*padding, io.compute());
  const int64_t depth = products.front().b->depth();
  const Scratch<float> left = io.compute().scratch<float>(real.count() * depth);
  real.gather(a, left.data(), depth);
  std::vector<WeightProduct> shorter(products.begin(), products.end());
  std::vector<Scratch<float>> results;
  for (WeightProduct& product : shorter) {
    product.out = results.emplace_back(io.compute().scratch<float>(real.count() * product.b->columns())).data();
    if (product.epilogue.residual != nullptr)
      real.gather(std::exchange(product.epilogue.residual, product.out), product.out, product.b->columns());
  }
  multiply_rows(io, left.data(), real.count(), shorter);
  for (size_t i = 0; i < products.size(); ++i) real.spread(shorter[i].out, products[i].out, products[i].b->columns());
}

}  // namespace whimbrel
