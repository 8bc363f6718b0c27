#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace whimbrel::text {

// Spellings and their ids. It is a sorted list, in which those that start with some text lie together, so it serves as
// a trie and takes no more memory than its words.
class Vocabulary {
 public:
  struct Entry {
    std::string spelling;
    int32_t id;
  };
  // The entries that start with the same `depth` bytes.
  struct Branch {
    std::span<const Entry> entries;
    size_t depth = 0;
  };

  Vocabulary() = default;
  // Of two with one spelling, the later counts.
  explicit Vocabulary(std::vector<Entry> entries);

  std::span<const Entry> entries() const { return entries_; }
  std::optional<int32_t> find(std::string_view spelling) const;
  // Those that start with `prefix`.
  Branch branch(std::string_view prefix = {}) const;

  // Calls visit(id, length) for each entry that is the branch's prefix and then a start of `text`, the shortest first.
  template <class Visit>
  static void for_each_start(Branch branch, std::string_view text, const Visit& visit) {
    for (size_t length = 1; length <= text.size(); ++length) {
      branch = follow(branch, text[length - 1]);
      if (branch.entries.empty()) return;
      if (branch.entries.front().spelling.size() == branch.depth) visit(branch.entries.front().id, length);
    }
  }

 private:
  static Branch follow(Branch branch, uint8_t byte) {
    const auto byte_of = [&](const Entry& entry) -> int {
      return entry.spelling.size() > branch.depth ? static_cast<uint8_t>(entry.spelling[branch.depth]) : -1;
    };
    const auto first = std::partition_point(branch.entries.begin(), branch.entries.end(),
                                            [&](const Entry& entry) { return byte_of(entry) < byte; });
    const auto last =
        std::partition_point(first, branch.entries.end(), [&](const Entry& entry) { return byte_of(entry) == byte; });
    return {{first, last}, branch.depth + 1};
  }

  std::vector<Entry> entries_;
};

}  // namespace whimbrel::text
