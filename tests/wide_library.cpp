// Switches the library that it is linked into to the wide variant: see cpu/CMakeLists.txt.
#include <cstdlib>

#include "cpu/simd/variant.h"

namespace {

using whimbrel::cpu::Extensions;

const whimbrel::cpu::ScopedVariant wide(whimbrel::cpu::Variant::Wide, std::getenv("WHIMBREL_TEST_AMX") != nullptr
                                                                          ? Extensions::All
                                                                          : Extensions::Vectors);

}  // namespace
