#pragma once

#include <functional>
#include <vector>

#include "text/json_file.h"
#include "text/tokenizer/tracked_text.h"

namespace whimbrel::text {

// The first step of a tokenizer, which rewrites the text.
class Normalizer {
 public:
  // Null changes nothing.
  explicit Normalizer(const Json* json);

  void lowercase_first();
  TrackedText operator()(Piece piece) const;

 private:
  using Step = std::function<TrackedText(Piece)>;
  void add(const Json& component);

  std::vector<Step> steps_;
};

}  // namespace whimbrel::text
