#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>

#include "text/tokenizer/unicode.h"

namespace whimbrel::text {
namespace {

// The two libraries differ in what their classes take, and in a few spellings.
std::string in_pcre2_syntax(std::string_view regex) {
  std::string result;
  bool is_in_class = false;
  for (size_t i = 0; i < regex.size(); ++i) {
    const std::string_view next = regex.substr(i, 2);
    if (next[0] != '\\') {
      if (is_in_class && (next == "&&" || (next[0] == '[' && next != "[:")))
        invalid("the regular expression nests or intersects classes, which is not supported");
      is_in_class = next[0] == '[' || (is_in_class && (next[0] != ']' || regex[i - 1] == ':'));
      result += next[0];
      continue;
    }
    ++i;
    const std::string word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
    if (next == "\\s" || next == "\\S") {
      result += next == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else if (next == "\\w" || (next == "\\W" && !is_in_class)) {
      result += is_in_class ? word : (next == "\\w" ? "[" : "[^") + word + "]";
    } else if (const std::string_view whole = regex.substr(i - 1, 5); whole == "\\p{L}" || whole == "\\p{N}") {
      const std::string members = whole[3] == 'L' ? pattern_of_letters() : pattern_of_numbers();
      result += is_in_class ? members : "[" + members + "]";
      i += 3;
    } else if (next == "\\u") {
      result += fmt::format("\\x{{{}}}", regex.substr(i + 1, 4));
      i += 4;
    } else if (next == "\\h" || next == "\\H") {
      invalid("the regular expression has {}, which is not supported", next);
    } else {
      result += next;
    }
  }
  return result;
}

std::string describe_regex_error(int code) {
  PCRE2_UCHAR message[200];
  pcre2_get_error_message(code, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

void match_regex(const pcre2_code& code, std::string_view text, const OnMatch& on_match) {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> found(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  if (!found) throw std::bad_alloc();
  size_t last_end = SIZE_MAX;
  for (size_t from = 0; from <= text.size();) {
    const auto match = [&](uint32_t options) {
      return pcre2_match(&code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         PCRE2_NO_UTF_CHECK | options, found.get(), nullptr);
    };
    int status = match(0);
    // Compiled code has a small stack, and the interpreter uses the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = match(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0)
      fail(ErrorCode::LimitExceeded, "the tokenizer's regular expression fails: {}", describe_regex_error(status));
    const size_t begin = pcre2_get_ovector_pointer(found.get())[0];
    const size_t end = pcre2_get_ovector_pointer(found.get())[1];
    if (begin < end || end != last_end) on_match(begin, end);
    from = last_end = end;
    if (begin < end) continue;
    do ++from;
    while (from < text.size() && (text[from] & 0xC0) == 0x80);
  }
}

}  // namespace

Pattern character_pattern(std::function<bool(char32_t)> is_match) {
  return [is_match = std::move(is_match)](std::string_view text, const OnMatch& on_match) {
    for_each_character(text, [&](char32_t code, size_t begin, size_t end) {
      if (is_match(code)) on_match(begin, end);
    });
  };
}

Pattern literal_pattern(std::string literal) {
  if (literal.empty()) return regex_pattern("");
  return [literal = std::move(literal)](std::string_view text, const OnMatch& on_match) {
    for (size_t at = text.find(literal); at != text.npos; at = text.find(literal, at + literal.size()))
      on_match(at, at + literal.size());
  };
}

Pattern regex_pattern(std::string_view regex) {
  const std::string source = in_pcre2_syntax(regex);
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &place, nullptr),
      pcre2_code_free);
  if (!code) invalid("the regular expression '{}' is not supported: {}", regex, describe_regex_error(error));
  // Where the system forbids that, PCRE2 interprets it.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return [code](std::string_view text, const OnMatch& on_match) { match_regex(*code, text, on_match); };
}

Pattern read_pattern(const Json& json) {
  if (const Json* regex = find(json, "Regex")) return regex_pattern(text_in(*regex, "Regex"));
  return literal_pattern(text_at(json, "String"));
}

}  // namespace whimbrel::text
