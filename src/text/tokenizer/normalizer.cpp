#include "text/tokenizer/normalizer.h"

#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/components.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace whimbrel::text {
namespace {

TrackedText lowercase(Piece piece) { return rewrite_characters(piece, append_lowercase); }

auto dropping(bool (*is_dropped)(char32_t)) {
  return [is_dropped](Piece piece) {
    return rewrite_characters(piece, [&](char32_t code, Origin origin, TrackedText& result) {
      if (!is_dropped(code)) result.append(code, origin);
    });
  };
}

auto in_normal_form(NormalForm form) {
  return [form](Piece piece) { return to_normal_form(piece, form); };
}

TrackedText clean_as_bert(Piece piece) {
  return rewrite_characters(piece, [](char32_t code, Origin origin, TrackedText& result) {
    const bool is_dropped = code == 0xFFFD || (is_invisible(code) && code != '\t' && code != '\n' && code != '\r');
    if (!is_dropped) result.append(is_whitespace(code) ? U' ' : code, origin);
  });
}

TrackedText space_out_ideographs(Piece piece) {
  return rewrite_characters(piece, [](char32_t code, Origin origin, TrackedText& result) {
    const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
    const bool is_ideograph = within(0x3400, 0x4DBF) || within(0x4E00, 0x9FFF) || within(0xF900, 0xFAFF) ||
                              within(0x20000, 0x2A6DF) || within(0x2A700, 0x2B81F) || within(0x2B920, 0x2CEAF) ||
                              within(0x2F800, 0x2FA1F);
    if (is_ideograph) result.append(U' ', origin);
    result.append(code, origin);
    if (is_ideograph) result.append(U' ', origin);
  });
}

// SentencePiece's rules for machine translation.
TrackedText clean_as_nmt(Piece piece) {
  return rewrite_characters(piece, [](char32_t code, Origin origin, TrackedText& result) {
    constexpr std::u32string_view kSpaces =
        U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
    if (kSpaces.find(code) != kSpaces.npos) return result.append(U' ', origin);
    if (code == 0 || (code >= ' ' && code != 0x7F && code != 0x8F && code != 0x9F)) result.append(code, origin);
  });
}

auto stripping(bool left, bool right) {
  return [left, right](Piece piece) {
    size_t first = piece.size();
    size_t last = 0;
    for_each_character(piece.text, [&](char32_t code, size_t begin, size_t end) {
      if (is_whitespace(code)) return;
      first = std::min(first, begin);
      last = end;
    });
    const size_t begin = left ? first : 0;
    TrackedText result;
    result.append(piece.part(begin, std::max(begin, right ? last : piece.size())));
    return result;
  };
}

auto replacing(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece piece) {
    TrackedText result;
    size_t done = 0;
    pattern(piece.text, [&](size_t begin, size_t end) {
      result.append(piece.part(done, begin));
      result.append(content, piece.origins[std::max<size_t>(end, 1) - 1]);
      check_growth(result.piece().size(), piece.size());
      done = end;
    });
    result.append(piece.part(done, piece.size()));
    return result;
  };
}

auto prepending(std::string prefix) {
  return [prefix = std::move(prefix)](Piece piece) {
    TrackedText result;
    result.append(prefix, piece.origins[0]);
    result.append(piece);
    return result;
  };
}

}  // namespace

Normalizer::Normalizer(const Json* json) {
  for (const Json* component : components_of(json, "normalizers")) add(*component);
}

void Normalizer::add(const Json& component) {
  const std::string& type = text_at(component, "type");
  if (type == "BertNormalizer") {
    const bool lowers = flag_at(component, "lowercase", true);
    if (flag_at(component, "clean_text", true)) steps_.emplace_back(clean_as_bert);
    if (flag_at(component, "handle_chinese_chars", true)) steps_.emplace_back(space_out_ideographs);
    if (flag_at(component, "strip_accents", lowers)) {
      steps_.emplace_back(in_normal_form({false, false}));
      steps_.emplace_back(dropping(is_nonspacing_mark));
    }
    if (lowers) steps_.emplace_back(lowercase);
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps_.emplace_back(in_normal_form({.is_compatible = type[2] == 'K', .composes = type.back() == 'C'}));
  } else if (type == "Lowercase") {
    steps_.emplace_back(lowercase);
  } else if (type == "StripAccents") {
    steps_.emplace_back(dropping(is_mark));
  } else if (type == "Strip") {
    steps_.emplace_back(stripping(flag_at(component, "strip_left", true), flag_at(component, "strip_right", true)));
  } else if (type == "Replace") {
    steps_.emplace_back(replacing(read_pattern(require(component, "pattern")), text_at(component, "content")));
  } else if (type == "Prepend") {
    steps_.emplace_back(prepending(text_at(component, "prepend")));
  } else if (type == "Precompiled") {
    steps_.emplace_back(CharsMap(text_at(component, "precompiled_charsmap")));
  } else if (type == "Nmt") {
    steps_.emplace_back(clean_as_nmt);
  } else if (type == "ByteLevel") {
    steps_.emplace_back(spell_bytes);
  } else {
    invalid("the normalizer '{}' is not supported", type);
  }
}

void Normalizer::lowercase_first() { steps_.insert(steps_.begin(), lowercase); }

TrackedText Normalizer::operator()(Piece piece) const {
  TrackedText text;
  if (steps_.empty()) text.append(piece);
  for (Piece current = piece; const Step& step : steps_) {
    if (current.text.empty()) break;
    text = step(current);
    current = text.piece();
    check_growth(current.size(), piece.size());
  }
  return text;
}

}  // namespace whimbrel::text
