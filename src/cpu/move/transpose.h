#pragma once

#include <cstddef>

#include "cpu/move/walk.h"

namespace whimbrel::cpu {

// Axis i of the target is axis permutation[i] of the source. Both are dense, and they do not overlap.
void transpose(const void* source, void* target, const Shape& source_shape, const Shape& permutation,
               size_t element_size, const Compute& compute);

// Copies from array 1 of the walk to array 0. The source's steps may be zero or negative.
void copy_strided(const void* source, void* target, Walk walk, size_t element_size, const Compute& compute);

// The same for one block, on the calling thread.
void copy_block(const char* source, char* target, const WalkBlock& block, int64_t element_size);

// The walk that `transpose` copies along.
Walk transposing_walk(const Shape& source_shape, const Shape& permutation);

}  // namespace whimbrel::cpu
