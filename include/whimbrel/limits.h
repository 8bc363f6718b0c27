#pragma once

#include <cstdint>

namespace whimbrel {

/// Bounds on what a model may ask for. Passing one is LimitExceeded, raised before the memory is taken.
struct Limits {
  static constexpr std::int64_t kNone = INT64_MAX;

  /// The model file and its external data together.
  std::int64_t max_model_bytes = kNone;
  /// Counting subgraphs and inlined functions.
  std::int64_t max_nodes = 1'000'000;
  /// Of subgraphs and functions inside each other.
  std::int64_t max_nesting = 64;
  std::int64_t max_rank = 32;
  std::int64_t max_tensor_elements = kNone;
  /// A run's live tensors together. The memory available to the process always bounds them too.
  std::int64_t max_live_bytes = kNone;
  /// Of one Loop.
  std::int64_t max_loop_iterations = kNone;
  /// Nodes executed in one run.
  std::int64_t max_steps = kNone;
  /// Of external data files without a pin. A model may name any file beside it, and return its bytes.
  std::int64_t max_unpinned_bytes = kNone;

  bool operator==(const Limits&) const = default;

  /// The preset for games and untrusted files.
  static constexpr Limits strict() {
    return {.max_model_bytes = std::int64_t{512} << 20,
            .max_nodes = 100'000,
            .max_nesting = 16,
            .max_rank = 6,
            .max_tensor_elements = std::int64_t{128} << 20,
            .max_live_bytes = std::int64_t{512} << 20,
            .max_loop_iterations = 10'000,
            .max_steps = 1'000'000,
            .max_unpinned_bytes = 0};
  }
};

}  // namespace whimbrel
