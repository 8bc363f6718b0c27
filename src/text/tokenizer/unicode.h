// What a character is, in the opinion of Hugging Face's `tokenizers`.
//
// Its parts know different versions of Unicode: 8 for BERT's classes, 9 for normal forms, and the newest for the rest.
// So a character that is younger than a part has no class there, and those that are younger than our libraries come
// from a table.
#pragma once

#include "text/tokenizer/tracked_text.h"

namespace whimbrel::text {

bool is_whitespace(char32_t code);
// Controls, formats and private use.
bool is_invisible(char32_t code);
// With all of ASCII's symbols.
bool is_punctuation(char32_t code);
bool is_nonspacing_mark(char32_t code);
bool is_mark(char32_t code);
bool is_digit(char32_t code);
// A letter, mark, digit or connector.
bool is_word_character(char32_t code);

// `state` starts as 0, and carries over within a text.
bool starts_grapheme(char32_t previous, char32_t code, int32_t& state);

// The members of a class of PCRE2's that has all letters, or all numbers.
std::string pattern_of_letters();
std::string pattern_of_numbers();

void append_lowercase(char32_t code, Origin origin, TrackedText& result);

struct NormalForm {
  bool is_compatible;
  bool composes;
};
TrackedText to_normal_form(Piece piece, NormalForm form);

// Each byte as one printable character, which is how a byte-level vocabulary is spelt.
TrackedText spell_bytes(Piece piece);

}  // namespace whimbrel::text
