#include "ops/transformer/cache_coding.h"

#include <cmath>

namespace whimbrel {

CacheCoding::CacheCoding(Attributes& attributes, std::string_view kind, int scales) : scales_(scales) {
  const int granularity = attributes.choice<int>(kind, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
  const auto bits = attributes.get<int64_t>("kv_cache_bit_width", 8);
  if (granularity == 0) return;
  if (bits != 4 && bits != 8)
    fail(ErrorCode::InvalidModel, "attribute 'kv_cache_bit_width' is {}, but must be 4 or 8", bits);
  bits_ = bits;
  per_channel_ = granularity == 2;
}

void CacheCoding::check(const Inference& io, int64_t heads, Dim depth) const {
  if (is_plain()) return;
  unify(product(io.shape(scales_)), per_channel_ ? heads * depth : 1,
        "the numbers of a cache's scales given and needed");
  if (bits_ == 4 && depth.number() % 2 != 0)
    fail(ErrorCode::InvalidArgument, "a 4-bit cache cannot hold rows of {} elements", depth);
}

template <class Visit>
void CacheCoding::for_each_element(const Call& io, const Shape& shape, Visit visit) const {
  const int64_t depth = shape[3];
  const int64_t step = per_channel_ ? 1 : 0;
  for (int64_t row = 0; depth > 0 && row < shape[0] * shape[1] * shape[2]; ++row) {
    const float* scales = io.input<float>(scales_) + row / shape[2] % shape[1] * depth * step;
    for (int64_t i = 0; i < depth; ++i) visit(row * depth + i, scales[i * step]);
  }
}

Tensor CacheCoding::decode(const Call& io, const Tensor& cache) const {
  if (is_plain()) return cache;
  Shape shape = cache.shape();
  shape[3] *= 8 / bits_;
  Tensor values = io.temporary(ElementType::Float32, shape);
  auto* out = values.data<float>();
  const auto* bytes = static_cast<const uint8_t*>(cache.raw_data());
  for_each_element(io, shape, [&](int64_t i, float scale) {
    out[i] =
        scale * static_cast<float>(bits_ == 8 ? static_cast<int8_t>(bytes[i]) : (bytes[i / 2] >> (i % 2 * 4) & 15) - 8);
  });
  return values;
}

void CacheCoding::encode(const Call& io, const Tensor& values, Tensor& cache) const {
  const auto* in = values.data<float>();
  auto* bytes = static_cast<uint8_t*>(cache.raw_data());
  const float limit = bits_ == 8 ? 128 : 8;
  for_each_element(io, values.shape(), [&](int64_t i, float scale) {
    const auto code = static_cast<int>(std::fmin(std::fmax(std::nearbyint(in[i] / scale), -limit), limit - 1));
    if (bits_ == 8) {
      bytes[i] = static_cast<uint8_t>(code);
    } else {
      bytes[i / 2] = static_cast<uint8_t>(i % 2 == 0 ? code + 8 : bytes[i / 2] | (code + 8) << 4);
    }
  });
}

}  // namespace whimbrel
