#pragma once

// Marks a loop whose iterations are independent, so that the compiler vectorises it whatever the element type. An
// output may be the very array that is an input. It gets a variant's full width only in a *.simd.cpp file.
#define WHIMBREL_VECTORIZE _Pragma("omp simd")

// The same for a loop that adds to the variable `sum`, in an order that depends only on the count and the variant.
#define WHIMBREL_VECTORIZE_SUM _Pragma("omp simd reduction(+ : sum)")
