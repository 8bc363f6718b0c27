#include "text.h"

#include "errors.h"
#include "gil.h"
#include "options.h"
#include "values.h"
#include "whimbrel/text.h"

namespace nb = nanobind;

namespace whimbrel::python {
namespace {

// Calls work(interrupted) without the GIL, so that a signal can end it.
template <class Work>
auto interruptibly(const Work& work) {
  SignalWatch signals;
  const std::function<bool()> interrupted = signals.check();
  try {
    const WithoutGil released;
    return work(interrupted);
  } catch (const Error&) {
    signals.rethrow();
    throw;
  }
}

template <class T>
std::optional<T> optional_from_python(nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(nb::cast<T>(value));
}

std::optional<Truncation> truncation_from_python(nb::handle number) {
  return number.is_none() ? std::nullopt : std::optional(static_cast<Truncation>(nb::cast<int>(number)));
}

RequestOptions request_from_python(nb::handle run_options) {
  const RunOptions options = run_options_from_python(run_options);
  return {options.stop_token, options.deadline};
}

nb::dict info_to_python(const TextInfo& info) {
  nb::dict prompts;
  for (const auto& [name, prompt] : info.prompts) prompts[text_to_python(name)] = text_to_python(prompt);
  nb::dict fields;
  fields["dimensions"] = info.dimensions;
  fields["max_length"] = info.max_length;
  fields["pooling"] = text_to_python(info.pooling);
  fields["is_pooling_guessed"] = info.is_pooling_guessed;
  fields["prompts"] = prompts;
  return fields;
}

template <class Model>
nb::class_<Model> bind_text_model(nb::module_& module, const char* name) {
  const auto load = [](Model* self, nb::handle folder, nb::handle onnx_file, nb::handle pooling, int64_t max_length,
                       nb::handle session, nb::handle provider) {
    TextOptions options{text_from_python(onnx_file), text_from_python(pooling), max_length};
    options.session = session_options_from_python(session);
    options.session.provider = text_from_python(provider);
    const std::string path = text_from_python(folder);
    new (self) Model(interruptibly([&](const auto& interrupted) {
      options.session.interrupted = interrupted;
      return Model(path, options);
    }));
  };
  return nb::class_<Model>(module, name)
      .def("__init__", load)
      .def("info", [](const Model& self) { return info_to_python(self.info()); })
      .def("tokenizer", [](const Model& self) { return self.tokenizer(); });
}

nb::object embed(const Embedder& self, nb::handle texts, nb::handle prompt_name, nb::handle normalize,
                 int64_t dimensions, nb::handle truncation, nb::handle run_options) {
  const std::vector<std::string> inputs = texts_from_python(texts);
  const EmbedOptions options{prompt_name.is_none() ? std::nullopt : std::optional(text_from_python(prompt_name)),
                             optional_from_python<bool>(normalize), dimensions, truncation_from_python(truncation)};
  RequestOptions request = request_from_python(run_options);
  return value_to_python(interruptibly([&](const auto& interrupted) {
    request.interrupted = interrupted;
    return self.embed(inputs, options, request);
  }));
}

nb::object score(const Reranker& self, nb::handle query, nb::handle documents, nb::handle sigmoid,
                 nb::handle truncation, nb::handle run_options) {
  const std::string first = text_from_python(query);
  const std::vector<std::string> others = texts_from_python(documents);
  const RerankOptions options{.sigmoid = optional_from_python<bool>(sigmoid),
                              .truncation = truncation_from_python(truncation)};
  RequestOptions request = request_from_python(run_options);
  return value_to_python(interruptibly([&](const auto& interrupted) {
    request.interrupted = interrupted;
    return self.score(first, others, options, request);
  }));
}

nb::tuple encode(const Tokenizer& self, nb::handle text, nb::handle pair, bool add_special_tokens, int64_t max_length,
                 nb::handle truncation) {
  const std::string first = text_from_python(text);
  const std::optional<std::string> second = pair.is_none() ? std::nullopt : std::optional(text_from_python(pair));
  const FrameOptions options{add_special_tokens, max_length,
                             truncation_from_python(truncation).value_or(Truncation::Right)};
  std::vector<Token> tokens;
  {
    const WithoutGil released;
    tokens = self.encode(first, second, options);
  }
  return nb::make_tuple(list_of(tokens, [](const Token& token) { return token.id; }),
                        list_of(tokens, [](const Token& token) { return token.type; }));
}

}  // namespace

void bind_text(nb::module_& module) {
  const auto any = [] { return nb::arg().none(); };
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def("__init__", [](Tokenizer* self, nb::handle file) { new (self) Tokenizer(text_from_python(file)); })
      .def("encode", encode, any(), any(), any(), any(), any());
  bind_text_model<Embedder>(module, "Embedder").def("embed", embed, any(), any(), any(), any(), any(), any());
  bind_text_model<Reranker>(module, "Reranker").def("score", score, any(), any(), any(), any(), any());
}

}  // namespace whimbrel::python
