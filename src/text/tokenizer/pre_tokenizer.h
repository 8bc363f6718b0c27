#pragma once

#include <functional>
#include <vector>

#include "text/json_file.h"
#include "text/tokenizer/tracked_text.h"

namespace whimbrel::text {

// It is never given an empty piece, and the piece lasts only for the call.
using OnPiece = std::function<void(Piece)>;

// The second step of a tokenizer, which cuts the text into words. No token spans two.
class PreTokenizer {
 public:
  // Null leaves the text whole.
  explicit PreTokenizer(const Json* json);

  void operator()(Piece piece, const OnPiece& on_word) const { split_from(0, piece, on_word); }

 private:
  using Step = std::function<void(Piece, const OnPiece&)>;
  void add(const Json& component);
  void split_from(size_t step, Piece piece, const OnPiece& on_word) const;

  std::vector<Step> steps_;
};

}  // namespace whimbrel::text
