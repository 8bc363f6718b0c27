#include "text/tokenizer/vocabulary.h"

#include "text/json_file.h"

namespace whimbrel::text {

Vocabulary::Vocabulary(std::vector<Entry> entries) : entries_(std::move(entries)) {
  // The search from each byte of a text goes no further than this, which keeps the time linear.
  constexpr size_t kLongestSpelling = 4096;
  for (const Entry& entry : entries_) {
    if (entry.spelling.size() > kLongestSpelling) invalid("token {} has over {} bytes", entry.id, kLongestSpelling);
  }
  std::reverse(entries_.begin(), entries_.end());
  std::stable_sort(entries_.begin(), entries_.end(),
                   [](const Entry& a, const Entry& b) { return a.spelling < b.spelling; });
  const auto is_same = [](const Entry& a, const Entry& b) { return a.spelling == b.spelling; };
  entries_.erase(std::unique(entries_.begin(), entries_.end(), is_same), entries_.end());
}

std::optional<int32_t> Vocabulary::find(std::string_view spelling) const {
  const auto found = std::partition_point(entries_.begin(), entries_.end(),
                                          [&](const Entry& entry) { return entry.spelling < spelling; });
  return found != entries_.end() && found->spelling == spelling ? std::optional(found->id) : std::nullopt;
}

Vocabulary::Branch Vocabulary::branch(std::string_view prefix) const {
  Branch found{entries_};
  for (const char byte : prefix) found = follow(found, byte);
  return found;
}

}  // namespace whimbrel::text
