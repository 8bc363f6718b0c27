#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "whimbrel/export.h"

namespace whimbrel {

struct Token {
  std::int32_t id = 0;
  /// Its token_type_ids.
  std::int32_t type = 0;
  /// The bytes of the text that it stands for.
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  /// Whether the template has added it, as it does [CLS].
  bool is_special = false;
};

/// The end of a text that is cut off when it is too long.
enum class Truncation { Right, Left, Refuse };

struct FrameOptions {
  bool add_special_tokens = true;
  /// With the special tokens; 0 for any length. Of a pair, the longer text loses first.
  std::int64_t max_length = 0;
  /// With Refuse, a longer input is InvalidArgument.
  Truncation truncation = Truncation::Right;
};

/// Gives the ids that Hugging Face's `tokenizers` gives for the same tokenizer.json, whose own padding and truncation
/// it ignores. It is in the library whimbrel::text. Copies are the same tokenizer, and any threads may call it at once.
class WHIMBREL_API Tokenizer {
 public:
  /// A longer text is LimitExceeded.
  static constexpr std::size_t kMaxTextBytes = std::size_t{16} << 20;

  /// Throws InvalidModel for a file that is broken, or that has a component which is not supported.
  explicit Tokenizer(const std::filesystem::path& file);
  static Tokenizer from_json(std::string_view json);

  /// frame() of split().
  std::vector<Token> encode(std::string_view text, std::optional<std::string_view> pair = std::nullopt,
                            const FrameOptions& options = {}) const;

  /// The text's own tokens. Throws InvalidArgument unless it is UTF-8.
  std::vector<Token> split(std::string_view text) const;
  /// Truncates the tokens of one text, or with `second` of two, and puts them in the template.
  std::vector<Token> frame(const std::vector<Token>& first, const std::vector<Token>* second,
                           const FrameOptions& options = {}) const;

  /// The same tokenizer, which makes the text lower case before all else.
  Tokenizer lowercasing() const;

  /// One more than the largest id.
  std::int64_t vocabulary_size() const;
  /// As the vocabulary spells it; empty for a number that is no id.
  std::string_view spelling(std::int64_t id) const;

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace whimbrel
