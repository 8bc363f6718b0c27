// What the standard's operators for transformers, and some of com.microsoft's, have parsed from their attributes.
#pragma once

#include <optional>

#include "ops/transformer/heads.h"

namespace whimbrel {

// The keys that each batch's queries may see, as the fields of cpu::Attention of these names say.
struct VisibleKeys {
  Shape causal_offsets;
  Shape key_lengths;
};

struct StandardAttentionSpec {
  // Inputs.
  static constexpr int kMask = 3;
  static constexpr int kPastKey = 4;
  static constexpr int kPastValue = 5;
  static constexpr int kLengths = 6;

  // Sets all of `problem` but its sizes, which it reads, and its views.
  template <class T>
  VisibleKeys configure(const Call& io, cpu::AttentionOf<T>& problem) const;

  // 0 where the inputs have an axis of heads.
  int64_t heads;
  int64_t kv_heads;
  std::optional<float> scale;
  float softcap;
  bool causal;
  // -1 for no limit.
  int64_t left_window;
  int64_t right_window;
};

// The attributes and masks that com.microsoft's Attention and MultiHeadAttention share.
struct PaddedAttentionSpec {
  // What the mask adds to the scores. It has a flag for each key, or for each batch where its keys end, perhaps
  // followed by where they start.
  Tensor padding_terms(const Call& io, int64_t batches, int64_t keys) const;
  // Of Q, K and V, where they lie side by side.
  Dims widths(Dim total) const {
    return listed_widths.empty() ? Dims(3, total / 3) : Dims(listed_widths.begin(), listed_widths.end());
  }

  int64_t heads;
  // 0 for the inverse root of the depth.
  float scale;
  float filter;
  bool causal;
  // Inputs.
  int mask;
  int bias;
  int past;
  Ints listed_widths = {};
};

// The standard's takes its tables before its positions, which it may omit. com.microsoft's takes them after, may give
// only the first position, and can tell the heads from the tables' width.
struct RotarySpec {
  // 0 for an input that has an axis of heads.
  int64_t heads_of(const Dims& shape, Dim pairs) const {
    if (shape.size() != 3) return 0;
    return standard || turned > 0 ? heads : (shape[2] / (2 * pairs)).number();
  }
  // As [batch or 1, length or 1], if the node has that input.
  Tensor positions_of(const Call& io, int64_t length) const;

  bool standard;
  // Inputs. The sines follow the cosines.
  int cos;
  int positions;
  int64_t heads;
  // The elements of a head that turn, or 0 for all.
  int64_t turned;
  bool interleaved;
};

struct EmbedLayerNormSpec {
  enum Input { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask, kPositionIds };

  // The row of one of the three tables that a token takes. Throws InvalidArgument if there is no such row.
  static int64_t row_of(const Call& io, Input table, int64_t token);
  // Writes output 1, if that exists.
  static void count_unmasked(Call& io);

  float epsilon;
};

}  // namespace whimbrel
