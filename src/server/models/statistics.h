#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string_view>

#include "server/runtime/refusal.h"

namespace whimbrel::server {

inline constexpr std::array<double, 14> kSecondsBounds{1e-4, 2.5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                                       0.05, 0.1,    0.25, 0.5,    1,    2.5,  10};
inline constexpr std::array<double, 10> kRowsBounds{1, 2, 4, 8, 16, 32, 64, 128, 256, 512};

template <const auto& kBounds>
struct Histogram {
  /// The last counts what is over all bounds.
  std::array<uint64_t, kBounds.size() + 1> counts{};
  double sum = 0;

  void add(double value) {
    ++counts[std::lower_bound(kBounds.begin(), kBounds.end(), value) - kBounds.begin()];
    sum += value;
  }
};

struct Durations {
  uint64_t count = 0;
  uint64_t ns = 0;
  Histogram<kSecondsBounds> seconds;

  void add(std::chrono::nanoseconds duration) {
    ++count;
    ns += duration.count();
    seconds.add(std::chrono::duration<double>(duration).count());
  }
};

inline constexpr std::array<std::string_view, 6> kOutcomes{"success", "invalid",   "refused",
                                                           "timeout", "cancelled", "error"};

/// An index into kOutcomes.
inline size_t outcome_of(Status status) {
  switch (status) {
    case Status::Ok:
      return 0;
    case Status::Unavailable:
      return 2;
    case Status::DeadlineExceeded:
      return 3;
    case Status::Cancelled:
      return 4;
    case Status::Internal:
      return 5;
    default:
      return 1;
  }
}

/// Of one version of a model, since it was loaded.
struct Statistics {
  std::array<uint64_t, kOutcomes.size()> outcomes{};
  Durations success, fail;
  /// The stages of those that succeeded.
  Durations queue, decode, compute, encode;
  uint64_t rows = 0;
  uint64_t executions = 0;
  Histogram<kRowsBounds> batch_rows;
  std::map<int64_t, Durations> compute_by_batch_rows;
  /// In milliseconds since 1970.
  int64_t last_inference = 0;
};

}  // namespace whimbrel::server
