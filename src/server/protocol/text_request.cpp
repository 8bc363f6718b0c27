#include "server/protocol/text_request.h"

#include "server/protocol/json_document.h"
#include "server/runtime/text.h"

namespace whimbrel::server {
namespace {

bool flag_or(Object root, std::string_view key, bool fallback) {
  const std::optional<Element> found = member(root, key);
  return found ? as<bool>(*found, key, "true or false") : fallback;
}

std::optional<std::string> string_at(Object root, std::string_view key) {
  const std::optional<Element> found = member(root, key);
  return found ? std::optional(std::string(as<std::string_view>(*found, key, "a string"))) : std::nullopt;
}

// 0 if it is absent.
int64_t positive_at(Object root, std::string_view key) {
  const std::optional<Element> found = member(root, key);
  const int64_t number = found ? as<int64_t>(*found, key, "a whole number") : 0;
  if (found && number < 1) reject("'{}' is {}, but must be at least 1", key, number);
  return number;
}

Element input_at(Object root, std::string_view key) {
  const std::optional<Element> found = member(root, key);
  if (!found) reject("the request has no '{}'", key);
  return *found;
}

Array list_of_inputs(Element element, std::string_view key) {
  const auto list = as<Array>(element, key, "an array");
  if (list.size() > kMaxTextInputs) reject("'{}' has {} items, but the limit is {}", key, list.size(), kMaxTextInputs);
  return list;
}

std::string text_of(Element element, std::string_view key) {
  return std::string(as<std::string_view>(element, key, "text"));
}

bool starts_with(Element element, bool (Element::*is_kind)() const noexcept) {
  Element first;
  return element.at(0).get(first) == simdjson::SUCCESS && (first.*is_kind)();
}

// A text or a list of token ids, or a list of either.
void read_texts_or_ids(Element element, std::string_view key, TextRequest& request) {
  const auto read_one = [&](Element one) {
    TextInput& input = request.inputs.emplace_back();
    if (!one.is_array()) return void(input.text = text_of(one, key));
    for (const Element id : as<Array>(one, key, "an array"))
      input.ids.push_back(as<int64_t>(id, key, "text or token ids"));
  };
  if (!element.is_array() || starts_with(element, &Element::is_number)) return read_one(element);
  for (const Element one : list_of_inputs(element, key)) read_one(one);
}

// A text, or a pair as [a, b], or a list of [a] and [a, b].
void read_texts_or_pairs(Element element, TextRequest& request) {
  const auto read_one = [&](Element one) {
    if (!one.is_array()) return request.inputs.push_back({text_of(one, "inputs")});
    const auto texts = as<Array>(one, "inputs", "an array");
    if (texts.size() != 1 && texts.size() != 2)
      reject("an input has {} texts, but must be one or a pair; a batch is a list of lists", texts.size());
    request.inputs.push_back({text_of(texts.at(0).value_unsafe(), "inputs")});
    if (texts.size() == 2) request.inputs.back().pair = text_of(texts.at(1).value_unsafe(), "inputs");
  };
  request.is_single = !element.is_array() || starts_with(element, &Element::is_string);
  if (request.is_single) return read_one(element);
  for (const Element one : list_of_inputs(element, "inputs")) read_one(one);
}

void read_ranking(Object root, std::string_view key, TextRequest& request) {
  request.query = text_of(input_at(root, "query"), "query");
  for (const Element document : list_of_inputs(input_at(root, key), key)) {
    const bool is_object = document.is_object() && request.route != TextRoute::Rerank;
    request.inputs.push_back({is_object ? std::string(required<std::string_view>(as<Object>(document, key, "an object"),
                                                                                 "a document", "text", "text"))
                                        : text_of(document, key)});
  }
}

void read_truncation(Object root, TextRequest& request) {
  if (const std::optional<std::string> side = string_at(root, "truncation_direction")) {
    if (!equal_ignoring_case(*side, "left") && !equal_ignoring_case(*side, "right"))
      reject("'truncation_direction' is '{}', but must be Left or Right", *side);
    request.truncation = equal_ignoring_case(*side, "left") ? Truncation::Left : Truncation::Right;
  }
  if (!flag_or(root, "truncate", true)) request.truncation = Truncation::Refuse;
}

void read_fields(Object root, TextRequest& request) {
  request.model = string_at(root, "model").value_or("");
  each_parameter(root,
                 [&](auto key, const auto& value) { apply_scheduling_parameter(key, value, request.scheduling); });
  read_truncation(root, request);
  switch (request.route) {
    case TextRoute::OpenAiEmbeddings: {
      read_texts_or_ids(input_at(root, "input"), "input", request);
      const std::string format = string_at(root, "encoding_format").value_or("float");
      if (format != "float" && format != "base64")
        reject("'encoding_format' is '{}', but must be float or base64", format);
      request.wants_base64 = format == "base64";
      request.dimensions = positive_at(root, "dimensions");
      request.prompt_name = string_at(root, "prompt_name");
      break;
    }
    case TextRoute::Embed:
    case TextRoute::Tokenize:
      read_texts_or_ids(input_at(root, "inputs"), "inputs", request);
      request.normalizes = flag_or(root, "normalize", true);
      request.adds_special_tokens = flag_or(root, "add_special_tokens", true);
      request.dimensions = positive_at(root, "dimensions");
      request.prompt_name = string_at(root, "prompt_name");
      break;
    case TextRoute::Predict:
      read_texts_or_pairs(input_at(root, "inputs"), request);
      request.wants_raw_scores = flag_or(root, "raw_scores", false);
      break;
    case TextRoute::Rerank:
      read_ranking(root, "texts", request);
      request.wants_raw_scores = flag_or(root, "raw_scores", false);
      request.wants_documents = flag_or(root, "return_text", false);
      break;
    case TextRoute::JinaRerank:
    case TextRoute::CohereRerank:
      read_ranking(root, "documents", request);
      if (const auto fields = member(root, "rank_fields"); fields && simdjson::minify(*fields) != R"(["text"])")
        reject("'rank_fields' is not supported: give each document as one text");
      request.wants_documents = flag_or(root, "return_documents", request.route == TextRoute::JinaRerank);
      request.top_n = positive_at(root, "top_n");
      request.max_document_tokens = positive_at(root, "max_tokens_per_doc");
      break;
  }
}

void expect_input(const TextRequest& request) {
  if (request.inputs.empty()) reject("the request has no input");
  const bool ranks = request.route == TextRoute::Rerank || request.route == TextRoute::JinaRerank ||
                     request.route == TextRoute::CohereRerank;
  if (ranks && request.query.empty()) reject("the query is empty");
  for (size_t i = 0; i < request.inputs.size() && !ranks; ++i) {
    const TextInput& input = request.inputs[i];
    if (input.text.empty() && input.ids.empty() && input.pair.value_or("").empty()) reject("input {} is empty", i);
  }
}

}  // namespace

TextRequest parse_text_request(TextRoute route, std::string_view json) {
  const Document document(json);
  TextRequest request{route};
  try {
    read_fields(document.root(), request);
  } catch (const RequestError& refusal) {
    throw RequestError(Status::Unprocessable, refusal.what());
  }
  expect_input(request);
  return request;
}

}  // namespace whimbrel::server
