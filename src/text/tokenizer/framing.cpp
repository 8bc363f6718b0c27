#include "text/tokenizer/framing.h"

#include <span>

#include "text/tokenizer/components.h"

namespace whimbrel::text {
namespace {

// From ["[CLS]", 101].
int32_t special_id(const Json& component, std::string_view key) {
  const Json::array_t& pair = list_in(require(component, key), key);
  if (pair.size() != 2) invalid("'{}' must be a token and its id", key);
  return count_in(pair[1], key);
}

// The lengths that two texts keep of `room`. The shorter stays whole if it takes no more than half.
std::pair<size_t, size_t> share_room(size_t first, size_t second, size_t room) {
  if (first + second <= room) return {first, second};
  const size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair{room - shorter, shorter} : std::pair{shorter, room - shorter};
}

}  // namespace

Framing::Framing(const Json* json) {
  int templates = 0;
  for (const Json* component : components_of(json, "processors")) {
    const std::string& type = text_at(*component, "type");
    if (type == "ByteLevel" || type == "RobertaProcessing") trims_offsets_ |= flag_at(*component, "trim_offsets", true);
    if (type == "ByteLevel") continue;
    if (++templates > 1) invalid("a sequence of several templates is not supported");
    if (type == "TemplateProcessing") {
      single_ = read_template(*component, "single");
      pair_ = read_template(*component, "pair");
      continue;
    }
    if (type != "BertProcessing" && type != "RobertaProcessing")
      invalid("the post-processor '{}' is not supported", type);
    const int32_t start = special_id(*component, "cls");
    const int32_t end = special_id(*component, "sep");
    single_ = {{start}, {}, {end}};
    pair_ = type == "BertProcessing" ? Template{{start}, {}, {end}, {.type = 1, .is_second = true}, {end, 1}}
                                     : Template{{start}, {}, {end}, {end}, {.is_second = true}, {end}};
  }
}

Framing::Template Framing::read_template(const Json& component, std::string_view key) {
  Template slots;
  std::string texts;
  for (const Json& item : list_in(require(component, key), key)) {
    const Json* const text = find(item, "Sequence");
    const Json& slot = text != nullptr ? *text : require(item, "SpecialToken");
    const std::string& name = text_at(slot, "id");
    const int32_t type = count_in(require(slot, "type_id"), "type_id");
    if (text != nullptr) {
      texts += name;
      slots.push_back({.type = type, .is_second = name == "B"});
      continue;
    }
    for (const Json& id : list_in(require(require(require(component, "special_tokens"), name), "ids"), "ids"))
      slots.push_back({count_in(id, "ids"), type});
  }
  if (key == "single" ? texts != "A" : texts != "AB" && texts != "BA")
    invalid("the template '{}' must have each of its texts once, but has '{}'", key, texts);
  return slots;
}

std::vector<Token> Framing::operator()(const std::vector<Token>& first, const std::vector<Token>* second,
                                       const FrameOptions& options) const {
  const Template& slots = second != nullptr ? pair_ : single_;
  const size_t specials = options.add_special_tokens ? slots.size() - (second != nullptr ? 2 : 1) : 0;
  std::pair lengths(first.size(), second != nullptr ? second->size() : 0);
  if (const size_t length = specials + lengths.first + lengths.second;
      options.max_length > 0 && length > options.max_length) {
    if (options.truncation == Truncation::Refuse || specials > options.max_length)
      fail(ErrorCode::InvalidArgument, "it has {} tokens, but the limit is {}", length, options.max_length);
    lengths = share_room(lengths.first, lengths.second, options.max_length - specials);
  }
  std::vector<Token> tokens;
  tokens.reserve(specials + lengths.first + lengths.second);
  for (const Slot& slot : slots) {
    if (slot.id && options.add_special_tokens)
      tokens.push_back({.id = *slot.id, .type = slot.type, .is_special = true});
    if (slot.id) continue;
    const std::span<const Token> all = slot.is_second ? *second : first;
    const size_t length = slot.is_second ? lengths.second : lengths.first;
    for (const Token& token : options.truncation == Truncation::Left ? all.last(length) : all.first(length))
      tokens.emplace_back(token).type = slot.type;
  }
  return tokens;
}

}  // namespace whimbrel::text
