#pragma once

#include <vector>

#include "text/json_file.h"

namespace whimbrel::text {

// A normalizer, pre-tokenizer or post-processor of tokenizer.json as a flat list: a Sequence, whose members are under
// `key`, becomes those members. Null is an empty list.
inline std::vector<const Json*> components_of(const Json* json, std::string_view key) {
  // Real ones have under ten.
  constexpr int kMostComponents = 64;
  std::vector<const Json*> components;
  std::vector<const Json*> waiting(json != nullptr ? 1 : 0, json);
  for (int seen = 0; !waiting.empty(); ++seen) {
    if (seen == kMostComponents) invalid("there are over {} {}", kMostComponents, key);
    const Json& next = *waiting.back();
    waiting.pop_back();
    if (text_at(next, "type") != "Sequence") {
      components.push_back(&next);
      continue;
    }
    const Json::array_t& members = list_in(require(next, key), key);
    for (auto member = members.rbegin(); member != members.rend(); ++member) waiting.push_back(&*member);
  }
  return components;
}

// Throws if a component has made more of a text than any real tokenizer does, as a few that each double it could.
inline void check_growth(size_t bytes, size_t original_bytes) {
  if (bytes > 64 * original_bytes + 4096)
    fail(ErrorCode::LimitExceeded, "the tokenizer makes the text over 64 times as long");
}

}  // namespace whimbrel::text
