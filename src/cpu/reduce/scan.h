#pragma once

#include "base/threads/compute.h"
#include "whimbrel/tensor.h"

namespace whimbrel::cpu {

enum class ScanKind : uint8_t { Sum, Product, LogSumExp };

// Running totals along the middle axis of [outer, length, inner].
struct Scan {
  ScanKind kind;
  // Each total leaves out its own element.
  bool exclusive;
  bool reverse;
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// For floats and integers of 32 and 64 bits. Integers wrap, and have no LogSumExp. Floats are summed as doubles, so
// that a phase over a long signal is rounded once. `out` may be `in`.
void scan(const Scan& scan, const Tensor& in, Tensor& out, const Compute& compute);

}  // namespace whimbrel::cpu
