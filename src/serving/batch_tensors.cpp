#include "serving/batch_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/convert/convert.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

void copy_box(const Tensor& source, int64_t from, Tensor& target, int64_t to, const Shape& sizes) {
  if (element_count(sizes) == 0) return;
  Mover(source, target)
      .copy_box(sizes, from, cpu::dense_strides(source.shape()), to, cpu::dense_strides(target.shape()), Compute());
}

bool is_real(ElementType type) { return type == ElementType::Float32 || type == ElementType::Float64 || is_half(type); }

Tensor as_floats(const Tensor& tensor) {
  if (tensor.type() == ElementType::Float32) return tensor;
  Tensor floats(ElementType::Float32, tensor.shape());
  cpu::convert(tensor, floats, Compute());
  return floats;
}

// A sum's rounding error goes with its terms, so an element near 0 is held to the size of its neighbours. The median
// leaves out the huge values that masks put among them.
float typical_magnitude(std::span<const float> values) {
  std::vector<float> sizes;
  for (const float value : values) {
    if (value != 0 && std::abs(value) < 1e4F) sizes.push_back(std::abs(value));
  }
  if (sizes.empty()) return 0;
  std::ranges::nth_element(sizes, sizes.begin() + std::ssize(sizes) / 2);
  return sizes[sizes.size() / 2];
}

}  // namespace

Tensor stack_rows(std::span<const Tensor> parts, const Shape& shape, double pad_value) {
  Tensor stacked(parts[0].type(), shape);
  if (pad_value != 0) {
    Tensor filler(stacked.type(), {});
    cpu::convert(Tensor::view(ElementType::Float64, {}, &pad_value), filler, Compute());
    fill_with(filler, stacked, Compute());
  }
  int64_t row = 0;
  for (const Tensor& part : parts) {
    copy_box(part, 0, stacked, row * (stacked.size() / shape[0]), part.shape());
    row += part.shape()[0];
  }
  return stacked;
}

Tensor cut_out(const Tensor& whole, int axis, int64_t first, const Shape& shape) {
  Tensor part(whole.type(), shape);
  copy_box(whole, first == 0 ? 0 : first * cpu::dense_strides(whole.shape())[axis], part, 0, shape);
  return part;
}

bool holds_nan(const Tensor& tensor) {
  if (!is_real(tensor.type())) return false;
  const Tensor floats = as_floats(tensor);
  // Without an early exit, the loop is vectorised.
  int found = 0;
  for (const float value : floats.values<float>()) found |= std::isnan(value) ? 1 : 0;
  return found != 0;
}

bool agree(const Tensor& actual, const Tensor& expected) {
  const ElementType type = expected.type();
  if (actual.type() != type || actual.shape() != expected.shape()) return false;
  if (type == ElementType::String)
    return std::ranges::equal(actual.values<std::string>(), expected.values<std::string>());
  if (!is_real(type))
    return actual.size() == 0 || std::memcmp(actual.raw_data(), expected.raw_data(), actual.byte_size()) == 0;

  const float tolerance = type == ElementType::BFloat16 ? 0x1p-7F : type == ElementType::Float16 ? 0x1p-10F : 1e-4F;
  const Tensor ours = as_floats(actual);
  const Tensor theirs = as_floats(expected);
  const float typical = typical_magnitude(theirs.values<float>());
  return std::ranges::equal(ours.values<float>(), theirs.values<float>(), [&](float a, float b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * (std::abs(b) + typical);
  });
}

}  // namespace whimbrel
