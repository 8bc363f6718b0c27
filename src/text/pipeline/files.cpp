// Which files of a folder make its model.
#include <fmt/ranges.h>

#include <set>

#include "text/json_file.h"
#include "whimbrel/text.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

fs::path find_onnx_file(const fs::path& folder, const std::string& chosen) {
  std::error_code ignored;
  const std::string name = chosen.empty() ? "model.onnx" : chosen;
  for (const fs::path& file : {folder / name, folder / "onnx" / name}) {
    if (fs::is_regular_file(file, ignored)) return file;
  }
  std::vector<std::string> variants;
  for (const fs::path& place : {folder, folder / "onnx"}) {
    for (const fs::path& file : entries_of(place)) {
      if (file.extension() == ".onnx" && !file.filename().string().starts_with('.'))
        variants.push_back(file.lexically_relative(folder).string());
    }
  }
  if (variants.empty()) {
    text::invalid(
        "it has no ONNX file; export one with `optimum-cli export onnx --model {} NEW_FOLDER`, or take a copy "
        "of the model that has one under onnx/",
        folder.string());
  }
  if (chosen.empty() && variants.size() == 1) return folder / variants.front();
  text::invalid("it has no {}; choose one of {} with onnx_file (--onnx-file)", name, fmt::join(variants, ", "));
}

}  // namespace

TextFiles find_text_files(const fs::path& folder, const std::string& onnx_file) {
  return text::concerning(folder.string(), [&] {
    std::error_code ignored;
    if (!fs::is_directory(folder, ignored)) text::invalid("there is no such folder");
    TextFiles files{find_onnx_file(folder, onnx_file), {}};
    if (!fs::exists(folder / "tokenizer.json", ignored)) {
      text::invalid(
          "it has no tokenizer.json; write one with transformers: AutoTokenizer.from_pretrained(FOLDER)"
          ".save_pretrained(FOLDER)");
    }
    const auto add = [&](const fs::path& file) {
      if (fs::exists(file, ignored)) files.others.push_back(file);
    };
    for (const char* name : {"tokenizer.json", "tokenizer_config.json", "config.json", "modules.json",
                             "sentence_bert_config.json", "config_sentence_transformers.json"}) {
      add(folder / name);
    }
    // sentence-transformers gives each module a folder, such as 1_Pooling.
    for (const fs::path& module : entries_of(folder)) {
      add(module / "config.json");
      add(module / "model.safetensors");
    }
    return files;
  });
}

}  // namespace whimbrel
