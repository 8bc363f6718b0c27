#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_check.h"
#include "cpu/convert/convert.h"

namespace whimbrel::cpu {
namespace {

TEST(Convert, HalfConversionsAgreeWithTheScalarRulesOnEveryCodeAndTie) {
  constexpr int64_t kCodes = 1 << 16;
  std::vector<uint16_t> codes(kCodes);
  std::iota(codes.begin(), codes.end(), 0);
  const Compute compute;
  for (const Variant variant : tested_variants()) {
    const ScopedVariant scoped(variant);
    for (const ElementType type : {ElementType::Float16, ElementType::BFloat16}) {
      std::vector<float> values(kCodes);
      convert(codes.data(), type, values.data(), ElementType::Float32, kCodes, compute);
      for (int code = 0; code + 1 < kCodes; ++code) {
        const double exact = decode_small_float(type, code);
        ASSERT_TRUE(std::isnan(exact) ? std::isnan(values[code]) : values[code] == exact) << code;
        values[code] = static_cast<float>((exact + decode_small_float(type, code + 1)) / 2);
      }
      std::vector<uint16_t> rounded(kCodes);
      convert(values.data(), ElementType::Float32, rounded.data(), type, kCodes, compute);
      for (int code = 0; code < kCodes; ++code) {
        if (std::isnan(values[code])) continue;
        ASSERT_EQ(rounded[code], encode_small_float(type, values[code])) << variant_name(variant) << " " << code;
      }
    }
  }
}

}  // namespace
}  // namespace whimbrel::cpu
