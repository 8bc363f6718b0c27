// com.microsoft's GroupQueryAttention. Its caches may be longer than what they hold: seqlens_k tells how much that is.
#pragma once

#include <array>

#include "ops/transformer/kv_cache.h"

namespace whimbrel {

struct GroupQuerySpec {
  // Those for values follow those for keys, and the sines follow the cosines.
  enum Input {
    kPast = 3,
    kLastKeys = 5,
    kTotal,
    kCos,
    kPositions = 9,
    kBias,
    kSinks,
    kScales,
    kNormWeights = 14,
    kQueryCounts = 16
  };

  // Where a step's tokens go. Each list has a number for each batch, and rows are those of the cache that is attended
  // to.
  struct Step {
    // A prompt is padded on the right, so it starts at 0 however long it is.
    bool is_prompt = false;
    Shape positions = {};  // Of the first query.
    Shape evicted = {};    // The position that row 0 holds.
    Shape starts = {};     // The row of the first query.
    Shape lengths = {};    // The rows that take part.
    CacheUpdate cache = {};
  };

  Step plan(const Call& io, int64_t queries, int64_t new_keys) const;
  // For the rotary tables, as [batch or 1, length or 1].
  static Tensor positions(const Call& io, const Step& step, int64_t length);
  // How many of so many tokens a cache holds. A windowed one evicts all of its slack at once.
  int64_t retained(int64_t tokens, int64_t capacity) const;

  int64_t heads;
  int64_t kv_heads;
  float scale;
  float softcap;
  int64_t window;
  bool causal;
  bool windowed;
  bool rotary;
  bool interleaved;
  bool smooth;
  std::array<CacheCoding, 2> codings;
};

}  // namespace whimbrel
