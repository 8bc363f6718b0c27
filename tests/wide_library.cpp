// Switches the library that it is linked into to the wide variant: see cpu/CMakeLists.txt.
#include "cpu/simd/variant.h"

namespace {

const whimbrel::cpu::ScopedVariant wide(whimbrel::cpu::Variant::Wide);

}  // namespace
