#include "cpu/reduce/scan.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "base/element_type.h"
#include "base/rounding.h"
#include "base/vectorize.h"
#include "cpu/move/walk.h"
#include "cpu/simd/target.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int64_t kStrip = 256;

template <ScanKind kKind, class Total>
WHIMBREL_INLINE Total next_total(Total total, Total x) {
  if constexpr (kKind == ScanKind::LogSumExp) {
    // Equal infinities have no difference.
    return total == x ? x + std::numbers::ln2 : (total > x ? total : x) + std::log1p(std::exp(-std::abs(total - x)));
  }
  return kKind == ScanKind::Product ? total * x : total + x;
}

// `width` neighbouring lines.
template <ScanKind kKind, bool kExclusive, class T>
void scan_strip(const Scan& scan, const T* in, T* out, int64_t width, const Compute& compute) {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
  const auto step = [](Total & total, T x) __attribute__((always_inline)) {
    const Total before = total;
    total = next_total<kKind, Total>(before, x);
    return static_cast<T>(kExclusive ? before : total);
  };
  Total totals[kStrip];
  std::fill_n(totals, width, kKind == ScanKind::Product ? 1 : 0);
  if constexpr (kKind == ScanKind::LogSumExp) std::fill_n(totals, width, -HUGE_VAL);
  const int64_t stride = scan.reverse ? -scan.inner : scan.inner;
  int64_t at = scan.reverse ? (scan.length - 1) * scan.inner : 0;
  for (int64_t left = scan.length; left > 0;) {
    constexpr int64_t kStepsBetweenChecks = 4096;
    const int64_t steps = std::min(left, kStepsBetweenChecks);
    if (width < 4) {
      for (int64_t j = 0; j < width; ++j) {
        Total total = totals[j];
        for (int64_t i = 0; i < steps; ++i) out[at + i * stride + j] = step(total, in[at + i * stride + j]);
        totals[j] = total;
      }
    }
    for (int64_t i = 0; i < steps && width >= 4; ++i) {
      const T* from = in + at + i * stride;
      T* to = out + at + i * stride;
      WHIMBREL_VECTORIZE
      for (int64_t j = 0; j < width; ++j) to[j] = step(totals[j], from[j]);
    }
    at += steps * stride;
    left -= steps;
    if (left > 0) compute.check_stop();
  }
}

template <class T>
void scan_all(const Scan& scan, const T* in, T* out, const Compute& compute) {
  using enum ScanKind;
  auto kernel = scan.kind == Sum ? (scan.exclusive ? scan_strip<Sum, true, T> : scan_strip<Sum, false, T>)
                                 : (scan.exclusive ? scan_strip<Product, true, T> : scan_strip<Product, false, T>);
  if constexpr (std::is_floating_point_v<T>) kernel = scan.kind == LogSumExp ? scan_strip<LogSumExp, false, T> : kernel;
  const int64_t strips = divide_up(scan.inner, kStrip);
  const int64_t grain = rows_per_grain(scan.length * std::min(scan.inner, kStrip));
  compute.parallel_ranges(scan.outer * strips, grain, [&](int64_t task, int64_t end, int) {
    for (; task < end; ++task) {
      const int64_t column = task % strips * kStrip;
      const int64_t first = task / strips * scan.length * scan.inner + column;
      kernel(scan, in + first, out + first, std::min(kStrip, scan.inner - column), compute);
    }
  });
}

}  // namespace

void scan_any(const Scan& scan, const Tensor& in, Tensor& out, const Compute& compute) {
  const auto as = [&]<class T>(T /*type*/) {
    scan_all(scan, static_cast<const T*>(in.raw_data()), static_cast<T*>(out.raw_data()), compute);
  };
  const bool is_wide = bit_width(in.type()) == 64;
  if (is_floating(in.type())) return is_wide ? as(double{}) : as(float{});
  is_wide ? as(uint64_t{}) : as(uint32_t{});
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(scan_any, decltype(scan))

void scan(const Scan& scan, const Tensor& in, Tensor& out, const Compute& compute) {
  WHIMBREL_SIMD_PICK(scan_any)(scan, in, out, compute);
}

}  // namespace whimbrel::cpu
#endif
