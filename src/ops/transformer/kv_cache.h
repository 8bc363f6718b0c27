#pragma once

#include "ops/transformer/cache_coding.h"

namespace whimbrel {

// Where one step's new rows go in a cache. Each list has a number for each batch.
struct CacheUpdate {
  // The rows of the past that stay, and the new ones that follow them.
  Shape kept;
  Shape added;
  // The rows that there is room for, and that attention sees.
  int64_t room = 0;
  // Whether the rows after those are the past's, and not zeros. The past must then have `room` rows.
  bool keeps_unused_rows = false;
  // Only for a sliding window, whose present cache is shorter than `room`: the rows that it retains end at `ends`.
  Shape retained = {};
  Shape ends = {};
};

// The keys or the values of any attention operator, as [batch, heads, length, depth], on their way from a node's past
// input to its present output. If those two are the same memory, only the new rows are written. T is the type that
// attention computes in, and a CacheCoding may store another.
template <class T>
class KvCache {
 public:
  // Either tensor may be absent, with the type Undefined.
  KvCache(Call& io, Tensor past, Tensor present, const CacheCoding& coding = {})
      : io_(io), past_(std::move(past)), present_(std::move(present)), coding_(coding) {}
  // From an input and to an output of the node, either of which may be omitted.
  KvCache(Call& io, int past, int present, const CacheCoding& coding = {})
      : KvCache(io, io.has_input(past) ? io.input(past) : Tensor(),
                io.has_output(present) ? io.output(present) : Tensor(), coding) {}

  // Both write the present cache, and return the rows to attend to, which last as long as this object.
  Heads<T> update(const Heads<T>& fresh, const CacheUpdate& how);
  // All of the past, followed by all of `fresh`.
  Heads<T> append(const Heads<T>& fresh);

  // Has cpu::attention() copy the past of both caches while it reads it, where they need a plain copy. Call it before
  // updating them alike, and hand_over() afterwards.
  static void leave_copy(KvCache& keys, KvCache& values);
  static void hand_over(const KvCache& keys, const KvCache& values, cpu::AttentionOf<T>& problem);

 private:
  void store(const CacheUpdate& how);

  Call& io_;
  Tensor past_;
  Tensor present_;
  CacheCoding coding_;
  Tensor rows_;
  bool leaves_copy_ = false;
  // Of the past, which update() has not copied.
  int64_t rows_left_ = 0;
};

}  // namespace whimbrel
