#include <algorithm>
#include <unordered_map>

#include "base/mix.h"
#include "ops/ml/lookup.h"
#include "ops/ml/scores.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

class TfIdfVectorizer final : public Operator {
 public:
  explicit TfIdfVectorizer(Attributes& attributes)
      : mode_(attributes.choice<Mode>("mode", {"TF", "IDF", "TFIDF"})),
        shortest_(attributes.require<int64_t>("min_gram_length")),
        longest_(attributes.require<int64_t>("max_gram_length")),
        most_skipped_(attributes.require<int64_t>("max_skip_count")),
        weights_(attributes.get<Floats>("weights", {})) {
    const Strings words = attributes.get<Strings>("pool_strings", {});
    const Ints numbers = attributes.get<Ints>("pool_int64s", {});
    const Tensor pool = words.empty() ? list_tensor(numbers) : list_tensor(words);
    takes_strings_ = !words.empty();
    tokens_ = KeyIndex(pool);
    add_grams(pool, attributes.require<Ints>("ngram_counts"), attributes.require<Ints>("ngram_indexes"));
    if (!weights_.empty() && weights_.size() < width_) expect_values("weights", weights_.size(), width_);
  }

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::Float32);
    if (takes_strings_ ? io.type(0) != ElementType::String : !is_integer(io.type(0))) {
      fail(ErrorCode::InvalidModel, "the input has type {}, which is not that of the pool", io.type(0));
    }
    Dims shape = shape_of_rank(io, 0, 1, 2);
    shape.back() = width_;
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor& input = io.input(0);
    Ints tokens(input.shape().back());
    for (int64_t row = 0; row < io.output(0).size() / width_; ++row) {
      for (int64_t i = 0; i < std::ssize(tokens); ++i) tokens[i] = tokens_.find(input, row * std::ssize(tokens) + i);
      const std::span counts = io.output(0).values<float>().subspan(row * width_, width_);
      count_grams(tokens, counts, io.compute());
      for (int64_t i = 0; mode_ != Mode::Tf && i < width_; ++i) {
        counts[i] = (mode_ == Mode::Idf ? std::min(counts[i], 1.0F) : counts[i]) * (weights_.empty() ? 1 : weights_[i]);
      }
    }
  }

 private:
  enum class Mode { Tf, Idf, TfIdf };
  using Step = std::pair<size_t, int64_t>;
  struct StepHash {
    size_t operator()(const Step& step) const noexcept { return mix(step.first, step.second); }
  };

  // The pool holds the grams of length 1, then those of length 2, and so on; `starts` says where each length begins.
  void add_grams(const Tensor& pool, Ints starts, const Ints& columns) {
    starts.push_back(pool.size());
    first_states_.resize(pool.size());
    size_t gram = 0;
    for (int64_t length = 1; length < std::ssize(starts); ++length) {
      const int64_t begin = starts[length - 1];
      if (begin < 0 || begin > starts[length] || starts[length] > pool.size() ||
          (starts[length] - begin) % length != 0) {
        fail(ErrorCode::InvalidModel, "attribute 'ngram_counts' does not divide the pool into grams of length {}",
             length);
      }
      for (int64_t first = begin; first < starts[length]; first += length, ++gram) {
        if (gram >= columns.size() || columns[gram] < 0 || columns[gram] >= INT32_MAX) {
          fail(ErrorCode::InvalidModel, "attribute 'ngram_indexes' has no valid index for gram {}", gram);
        }
        size_t state = 0;
        for (int64_t i = first; i < first + length; ++i) {
          const int64_t token = tokens_.find(pool, i);
          state = steps_.try_emplace({state, token}, steps_.size() + 1).first->second;
          if (i == first) first_states_[token] = state;
        }
        columns_.resize(steps_.size() + 1, -1);
        columns_[state] = columns[gram];
        width_ = std::max(width_, columns[gram] + 1);
      }
    }
  }

  // 0 where no gram goes on with this token.
  size_t next_state(size_t state, int64_t token) const {
    if (token < 0) return 0;
    if (state == 0) return first_states_[token];
    const auto step = steps_.find({state, token});
    return step == steps_.end() ? 0 : step->second;
  }

  void count_grams(const Ints& tokens, std::span<float> counts, const Compute& compute) const {
    std::fill(counts.begin(), counts.end(), 0.0F);
    const int64_t size = std::ssize(tokens);
    for (int64_t gap = 0; gap <= std::min(most_skipped_, size); ++gap) {
      compute.check_stop();
      for (int64_t first = 0; first < size; ++first) {
        size_t state = 0;
        for (int64_t at = first, length = 1; at < size && length <= longest_; at += gap + 1, ++length) {
          state = next_state(state, tokens[at]);
          if (state == 0) break;
          // A single token is the same gram at every gap.
          if (length >= shortest_ && columns_[state] >= 0 && (length > 1 || gap == 0)) ++counts[columns_[state]];
        }
      }
    }
  }

  Mode mode_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  Floats weights_;
  bool takes_strings_ = false;
  KeyIndex tokens_;
  // A trie: from a state and a token to the next state, and for each state its gram's column or -1.
  std::unordered_map<Step, size_t, StepHash> steps_;
  Ints columns_;
  // The steps from state 0 once more, by token.
  std::vector<size_t> first_states_;
  int64_t width_ = 0;
};

}  // namespace

void add_tf_idf_ops(Registry& ops) { ops.add<TfIdfVectorizer>("TfIdfVectorizer", since(9)); }

}  // namespace whimbrel
