// A string's characters are on the heap, where the arena does not see them, and a few nodes can multiply them without
// bound. Whatever copies strings counts them here first. They count against max_live_bytes until the run ends.
#pragma once

#include "whimbrel/tensor.h"

namespace whimbrel {

class Arena;

// The same tensor. If it holds strings, it now remembers where they are counted.
Tensor counted_in(Arena& arena, Tensor tensor);
// Null for a tensor that did not come from counted_in.
Arena* counter_of(const Tensor& tensor);

// 0 for a tensor of another type.
size_t characters_in(const Tensor& tensor);

// Counts an input's characters as often as broadcasting to `target` repeats them.
void count_broadcast(const Tensor& input, const Tensor& target);
// Counts characters that are about to be written to a tensor with that counter, if it has one.
void count_characters(Arena* counter, size_t characters);

}  // namespace whimbrel
