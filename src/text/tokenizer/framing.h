#pragma once

#include <optional>
#include <vector>

#include "text/json_file.h"
#include "whimbrel/tokenizer.h"

namespace whimbrel::text {

// The last step of a tokenizer, which tokenizer.json calls its post-processor: truncation, and the special tokens
// around one text or a pair.
class Framing {
 public:
  // Null adds none.
  explicit Framing(const Json* json);

  std::vector<Token> operator()(const std::vector<Token>& first, const std::vector<Token>* second,
                                const FrameOptions& options) const;

  // Whether a token's bytes are to leave out the spaces at its ends.
  bool trims_offsets() const { return trims_offsets_; }

 private:
  // A special token, or else the place of one of the texts.
  struct Slot {
    std::optional<int32_t> id;
    int32_t type = 0;
    bool is_second = false;
  };
  using Template = std::vector<Slot>;

  static Template read_template(const Json& component, std::string_view key);

  Template single_{{}};
  Template pair_{{}, {.type = 1, .is_second = true}};
  bool trims_offsets_ = false;
};

}  // namespace whimbrel::text
