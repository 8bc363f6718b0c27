#include "ops/transformer/kv_cache.h"

#include <algorithm>

#include "cpu/move/walk.h"

namespace whimbrel {
namespace {

bool exists(const Tensor& tensor) { return tensor.type() != ElementType::Undefined; }

// Calls visit(batch, head) on the run's threads, if so many rows of each head are worth it.
template <class Visit>
void for_each_head(const Call& io, const Shape& sizes, int64_t rows, const Visit& visit) {
  io.compute().parallel_ranges(sizes[0] * sizes[1], cpu::rows_per_grain(rows * sizes[3]),
                               [&](int64_t index, int64_t end, int /*worker*/) {
                                 for (; index < end; ++index) visit(index / sizes[1], index % sizes[1]);
                               });
}

bool adds_within(const CacheUpdate& how, const Tensor& present) {
  for (size_t batch = 0; batch < how.kept.size(); ++batch) {
    if (!exists(present) || how.kept[batch] + how.added[batch] > present.shape()[2]) return false;
  }
  return true;
}

}  // namespace

template <class T>
void KvCache<T>::leave_copy(KvCache& keys, KvCache& values) {
  const auto needs_plain_copy = [](const KvCache& cache) {
    return exists(cache.past_) && exists(cache.present_) && cache.coding_.is_plain() &&
           cache.past_.raw_data() != cache.present_.raw_data();
  };
  // Only that of floats takes it over, and not if it returns its scores.
  keys.leaves_copy_ = values.leaves_copy_ =
      std::is_same_v<T, float> && !keys.io_.has_output(3) && needs_plain_copy(keys) && needs_plain_copy(values);
}

template <class T>
void KvCache<T>::hand_over(const KvCache& keys, const KvCache& values, cpu::AttentionOf<T>& problem) {
  if (keys.rows_left_ == 0) return;
  problem.past_k = Heads<T>(keys.past_, 0).view;
  problem.past_v = Heads<T>(values.past_, 0).view;
  problem.past_length = keys.rows_left_;
}

template <class T>
Heads<T> KvCache<T>::append(const Heads<T>& fresh) {
  if (!exists(past_) && !exists(present_)) return fresh;
  const int64_t earlier = exists(past_) ? past_.shape()[2] : 0;
  return update(fresh,
                {Shape(fresh.shape[0], earlier), Shape(fresh.shape[0], fresh.length()), earlier + fresh.length()});
}

template <class T>
Heads<T> KvCache<T>::update(const Heads<T>& fresh, const CacheUpdate& how) {
  // In a step that evicts nothing, a sliding window grows as any cache does.
  const bool slides = how.retained != how.ends || (!how.retained.empty() && !adds_within(how, present_));
  const bool attends_to_present = exists(present_) && coding_.is_plain() && !slides;
  Shape sizes{fresh.shape[0], fresh.shape[1], attends_to_present ? present_.shape()[2] : how.room, fresh.shape[3]};
  const int64_t room = sizes[2];
  if (leaves_copy_ && attends_to_present && !how.kept.empty()) rows_left_ = std::ranges::min(how.kept);
  rows_ = attends_to_present ? present_ : io_.temporary(kElementType<T>, sizes);
  const Tensor past = exists(past_) ? coding_.decode(io_, past_) : Tensor();
  const Heads<T> all(rows_, 0);
  const Heads<T> earlier = exists(past) ? Heads<T>(past, 0) : all;
  const bool is_in_place = rows_.raw_data() == past.raw_data();
  const int64_t depth = sizes[3];
  for_each_head(io_, sizes, is_in_place ? fresh.length() : room - rows_left_, [&](int64_t batch, int64_t head) {
    T* target = all.writable().at(batch, head);
    const int64_t kept = how.kept[batch];
    const int64_t used = kept + how.added[batch];
    for (int64_t row = kept; row < used; ++row)
      std::copy_n(fresh.view.at(batch, head, row - kept), depth, target + row * depth);
    if (is_in_place) return;
    std::copy_n(earlier.view.at(batch, head, rows_left_), (kept - rows_left_) * depth, target + rows_left_ * depth);
    if (how.keeps_unused_rows) {
      std::copy_n(earlier.view.at(batch, head, used), (room - used) * depth, target + used * depth);
    } else {
      std::fill_n(target + used * depth, (room - used) * depth, T{0});
    }
  });
  if (exists(present_) && !attends_to_present) store(how);
  if (coding_.is_plain()) return all;
  // The new rows take part as they are stored, so that a token's result does not depend on the step that brought it.
  sizes[3] = coding_.stored(depth).number();
  Tensor coded = io_.temporary(coding_.type(kElementType<T>), sizes);
  coding_.encode(io_, rows_, coded);
  rows_ = coding_.decode(io_, coded);
  return {rows_, 0};
}

template <class T>
void KvCache<T>::store(const CacheUpdate& how) {
  if (how.retained.empty()) return coding_.encode(io_, rows_, present_);
  Shape sizes = rows_.shape();
  sizes[2] = present_.shape()[2];
  const Tensor window = coding_.is_plain() ? present_ : io_.temporary(kElementType<T>, sizes);
  const Heads<T> all(rows_, 0);
  const Heads<T> recent(window, 0);
  for_each_head(io_, sizes, sizes[2], [&](int64_t batch, int64_t head) {
    const int64_t count = how.retained[batch];
    T* rest = std::copy_n(all.view.at(batch, head, how.ends[batch] - count), count * sizes[3],
                          recent.writable().at(batch, head));
    std::fill_n(rest, (sizes[2] - count) * sizes[3], T{0});
  });
  if (!coding_.is_plain()) coding_.encode(io_, window, present_);
}

template class KvCache<float>;
template class KvCache<double>;

}  // namespace whimbrel
