#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "kernel_check.h"

namespace whimbrel::cpu {
namespace {

// Without this, an emulator that lacks an extension would pass by leaving its kernels out.
TEST(Variant, TheTestsRunOnWhatTheyAreMeantTo) {
  const char* wanted = std::getenv("WHIMBREL_TEST_CPU");
  if (wanted == nullptr) {
    EXPECT_EQ(tested_variants().back(), Variant::Wide);
    return;
  }
  EXPECT_EQ(wanted, std::string(variant_name(active_variant())) + (has_dot_products() ? "+dot" : "") +
                        (active_features().has_any({CpuFeature::Avx512Bf16, CpuFeature::NeonBf16}) ? "+bf16" : "") +
                        (active_features().has_all({CpuFeature::NeonI8mm}) ? "+i8mm" : ""));
}

}  // namespace
}  // namespace whimbrel::cpu
