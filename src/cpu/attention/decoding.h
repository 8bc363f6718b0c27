// Attention for a few queries, as in a step of decoding. It takes as long as reading the keys and values, so it reads
// them where they lie, and once for all the heads that share them.
#pragma once

#include "cpu/attention/attention.h"

namespace whimbrel::cpu {

bool suits_decoding(const Attention& problem);

// As attention(), for a problem that is not empty.
void attend_while_decoding(const Attention& problem, const Compute& compute);

}  // namespace whimbrel::cpu
