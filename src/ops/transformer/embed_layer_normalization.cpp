#include <algorithm>

#include "cpu/reduce/normalize.h"
#include "ops/registry.h"
#include "ops/transformer/specs.h"

namespace whimbrel {
namespace {

using enum EmbedLayerNormSpec::Input;

// BERT's first layer: the sum of a token's word, position and segment embeddings, normalised.
class EmbedLayerNormalization final : public OperatorWithSpec<EmbedLayerNormSpec> {
 public:
  explicit EmbedLayerNormalization(Attributes& attributes) : OperatorWithSpec({attributes.get("epsilon", 1e-12F)}) {
    attributes.ignore({"mask_index_type"});
    if (attributes.has_input(kSegmentIds) != attributes.has_input(kSegments)) {
      fail(ErrorCode::InvalidModel, "segment_ids and segment_embedding must be given together");
    }
  }

  void infer(Inference& io) const override {
    io.set_type(1, ElementType::Int32);
    for (const int i : {0, 2}) io.set_type(i, single_or_half(io, kWords));
    common_type(io, kWords, kBeta);
    const Dims ids = shape_of_rank(io, 0, 2);
    const Dim width = shape_of_rank(io, kWords, 2)[1];
    for (const int i : {0, 2}) io.set_shape(i, {ids[0], ids[1], width});
    io.set_shape(1, {ids[0]});
    for (const int i : {kPositions, kSegments, kGamma, kBeta}) {
      if (i == kSegments && !io.has_input(i)) continue;
      unify(shape_of_rank(io, i, i < EmbedLayerNormSpec::kGamma ? 2 : 1).back(), width,
            "the widths of the embeddings and the parameters");
    }
    for (const int i : {kSegmentIds, kMask, kPositionIds}) {
      if (!io.has_input(i)) continue;
      const Dims shape = shape_of_rank(io, i, 2);
      unify(shape[1], ids[1], "the lengths of the inputs");
      if (i != kPositionIds || shape[0] != 1) unify(shape[0], ids[0], "the batch sizes of the inputs");
    }
  }

  void run(Call& io) const override {
    const int64_t tokens = io.input(0).size();
    const int64_t width = io.input(kWords).shape()[1];
    auto* sums = io.output<float>(io.has_output(2) ? 2 : 0);
    for (int64_t token = 0; token < tokens; ++token) {
      const auto row = [&](EmbedLayerNormSpec::Input table) {
        return io.input<float>(table) + EmbedLayerNormSpec::row_of(io, table, token) * width;
      };
      float* sum = sums + token * width;
      const float* word = row(kWords);
      std::transform(word, word + width, row(kPositions), sum, std::plus<>());
      if (io.has_input(kSegments)) std::transform(sum, sum + width, row(kSegments), sum, std::plus<>());
    }
    if (io.output(0).size() > 0) {
      cpu::normalize(cpu::Normalization<float>{.in = sums,
                                               .out = io.output<float>(0),
                                               .rows = tokens,
                                               .channels = width,
                                               .scale = io.input<float>(kGamma),
                                               .bias = io.input<float>(kBeta),
                                               .epsilon = spec_.epsilon},
                     io.compute());
    }
    EmbedLayerNormSpec::count_unmasked(io);
  }
};

}  // namespace

int64_t EmbedLayerNormSpec::row_of(const Call& io, Input table, int64_t token) {
  const int ids = table == kWords ? kIds : table == kSegments ? kSegmentIds : kPositionIds;
  const int64_t row =
      io.has_input(ids) ? io.input<int32_t>(ids)[token % io.input(ids).size()] : token % io.input(kIds).shape()[1];
  const int64_t rows = io.input(table).shape()[0];
  if (row >= 0 && row < rows) return row;
  fail(ErrorCode::InvalidArgument, "{} {} is outside the {} rows of its embedding",
       table == kWords      ? "word"
       : table == kSegments ? "segment"
                            : "position",
       row, rows);
}

void EmbedLayerNormSpec::count_unmasked(Call& io) {
  const int64_t length = io.input(kIds).shape()[1];
  for (int64_t batch = 0; io.has_output(1) && batch < io.output(1).size(); ++batch) {
    const int32_t* mask = io.has_input(kMask) ? io.input<int32_t>(kMask) + batch * length : nullptr;
    io.output<int32_t>(1)[batch] = mask != nullptr ? static_cast<int32_t>(std::count(mask, mask + length, 1)) : 0;
  }
}

void add_embed_layer_normalization_ops(Registry& ops) {
  ops.add<EmbedLayerNormalization>("com.microsoft.EmbedLayerNormalization", since(1)).inputs(1, 9);
}

}  // namespace whimbrel
