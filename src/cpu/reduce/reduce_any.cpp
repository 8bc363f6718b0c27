// Reductions for every type, from the element-wise loops: a span of totals takes one span of the input after another.
#include <algorithm>
#include <cstring>

#include "base/element_type.h"
#include "base/rounding.h"
#include "cpu/convert/convert_kernels.h"
#include "cpu/elementwise/spans.h"
#include "cpu/reduce/reduce.h"

namespace whimbrel::cpu {
namespace {

constexpr int64_t kMostTotals = 512;

class SpanFolder {
 public:
  SpanFolder(Reduction kind, ElementType from, ElementType to, const Compute& compute)
      : compute_(compute),
        cast_(from == to ? nullptr : cast_span(from, to)),
        term_(term_of(kind, to)),
        combine_(binary_span(operation_of(kind), to)),
        in_size_(element_size(from)),
        size_(element_size(to)) {}

  // Folds `rows` rows, `stride` apart, of at most kMostTotals columns.
  void fold_rows(const char* in, int64_t rows, int64_t columns, int64_t stride, char* totals) const {
    alignas(64) char buffer[kMostTotals * 8];
    const void* first = terms(in, columns, totals);
    if (first != totals) std::memcpy(totals, first, columns * size_);
    for (int64_t row = 1; row < rows; ++row) {
      compute_.check_stop_at(row, columns);
      combine_(totals, terms(in + row * stride * in_size_, columns, buffer), totals, columns);
    }
  }

  // The same for narrow rows without gaps. Several are taken as one, and their totals are then folded in halves.
  void fold_narrow_rows(const char* in, int64_t rows, int64_t columns, char* out) const {
    alignas(64) char totals[kMostTotals * 8];
    alignas(64) char buffer[kMostTotals * 8];
    const int64_t joined = std::min(rows, kMostTotals / columns);
    const int64_t rest = rows % joined * columns;
    fold_rows(in, rows / joined, joined * columns, joined * columns, totals);
    if (rest > 0) combine_(totals, terms(in + (rows * columns - rest) * in_size_, rest, buffer), totals, rest);
    for (int64_t left = joined; left > 1; left -= left / 2)
      combine_(totals, totals + (left - left / 2) * columns * size_, totals, left / 2 * columns);
    std::memcpy(out, totals, columns * size_);
  }

 private:
  static BinaryOp operation_of(Reduction kind) {
    if (kind <= Reduction::SumOfSquares) return BinaryOp::Add;
    return kind == Reduction::Product ? BinaryOp::Mul : kind == Reduction::Max ? BinaryOp::Max : BinaryOp::Min;
  }

  static UnarySpan term_of(Reduction kind, ElementType type) {
    if (kind != Reduction::SumOfMagnitudes && kind != Reduction::SumOfSquares) return nullptr;
    const bool squares = kind == Reduction::SumOfSquares;
    return is_integer(type) ? integer_span(squares ? IntegerFunction::Square : IntegerFunction::Abs, type)
                            : double_span(squares ? UnaryKind::Square : UnaryKind::Abs);
  }

  // What is folded of some elements: in `buffer`, unless they are that already.
  const void* terms(const void* in, int64_t count, void* buffer) const {
    for (const UnarySpan step : {cast_, term_}) {
      if (step == nullptr) continue;
      step(in, buffer, count);
      in = buffer;
    }
    return in;
  }

  const Compute& compute_;
  CastSpan cast_;
  UnarySpan term_;
  BinarySpan combine_;
  int64_t in_size_;
  int64_t size_;
};

}  // namespace

void reduce_any(Reduction kind, const Tensor& in, Tensor& out, int64_t outer, int64_t length, int64_t inner,
                const Compute& compute) {
  if (outer * inner == 0) return;
  const SpanFolder folder(kind, in.type(), out.type(), compute);
  const int64_t strips = divide_up(inner, kMostTotals);
  const int64_t grain = rows_per_grain(length * std::min(inner, kMostTotals));
  compute.parallel_ranges(outer * strips, grain, [&](int64_t task, int64_t end, int) {
    for (; task < end; ++task) {
      const int64_t line = task / strips;
      const int64_t column = task % strips * kMostTotals;
      const char* from =
          static_cast<const char*>(in.raw_data()) + (line * length * inner + column) * element_size(in.type());
      char* to = static_cast<char*>(out.raw_data()) + (line * inner + column) * element_size(out.type());
      if (inner <= kMostTotals / 4) {
        folder.fold_narrow_rows(from, length, inner, to);
      } else {
        folder.fold_rows(from, length, std::min(kMostTotals, inner - column), inner, to);
      }
    }
  });
}

}  // namespace whimbrel::cpu
