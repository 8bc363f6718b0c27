# Every source below this folder is part of the library. One named *.simd.cpp is compiled again for each further
# variant (see simd/target.h), through a generated two-line file.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
set(simd_sources ${cpu_sources})
list(FILTER simd_sources INCLUDE REGEX "\\.simd\\.cpp$")

function(whimbrel_add_simd_variant target variant)
  string(TOUPPER ${variant} macro)
  foreach(source IN LISTS simd_sources)
    string(REPLACE ".simd.cpp" ".${variant}.cpp" wrapper ${CMAKE_CURRENT_BINARY_DIR}/${source})
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#define WHIMBREL_SIMD_${macro}\n#include \"cpu/${source}\"  // NOLINT\n")
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
endfunction()

# Without contraction a result does not depend on which copy of an unrolled loop computes it.
set(kernel_options -ffp-contract=off -fno-math-errno -Wno-psabi)

add_library(whimbrel_cpu STATIC ${cpu_sources})
whimbrel_unity(whimbrel_cpu)
target_link_libraries(whimbrel_cpu PUBLIC whimbrel_base)
target_compile_options(whimbrel_cpu PRIVATE ${kernel_options})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  whimbrel_add_simd_variant(whimbrel_cpu avx2)
  whimbrel_add_simd_variant(whimbrel_cpu avx512)
endif()

# The AVX-512 geometry on plain instructions. A test that links it finds Variant::Wide among the available ones.
add_library(whimbrel_cpu_wide OBJECT EXCLUDE_FROM_ALL)
target_link_libraries(whimbrel_cpu_wide PUBLIC whimbrel_cpu)
target_compile_options(whimbrel_cpu_wide PRIVATE ${kernel_options} -O1)
whimbrel_add_simd_variant(whimbrel_cpu_wide wide)
