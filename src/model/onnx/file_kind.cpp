#include "model/onnx/file_kind.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace whimbrel {

std::optional<std::string_view> recognise_other_file(std::span<const std::byte> bytes) {
  using namespace std::string_view_literals;
  const std::string_view head(reinterpret_cast<const char*>(bytes.data()), std::min<size_t>(bytes.size(), 4096));
  const auto has_at = [&](size_t offset, std::string_view mark) {
    return head.size() >= offset && head.substr(offset).starts_with(mark);
  };
  std::string text(head.substr(has_at(0, "\xef\xbb\xbf") ? 3 : 0));
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto is_text = [](unsigned char byte) { return byte >= ' ' || byte == '\n' || byte == '\r' || byte == '\t'; };

  if (text.starts_with("version https://git-lfs")) return "a Git LFS pointer; fetch the model with 'git lfs pull'";
  if (text.starts_with('<') && (text.find("html") != std::string::npos || text.find("<body") != std::string::npos)) {
    return "an HTML page; download the file itself, not the page about it";
  }
  if (has_at(0, "PK\x03\x04")) {
    if (head.find(".pkl") == std::string_view::npos) return "a zip archive, such as a PyTorch checkpoint";
    return "a PyTorch checkpoint (a zip archive); convert it with torch.onnx.export";
  }
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return "a PyTorch checkpoint or another Python pickle; convert it with torch.onnx.export";
  }
  if (has_at(5, "\0\0\0{"sv)) return "a safetensors file, which has weights but no graph";
  if (has_at(0, "GGUF")) return "a GGUF model";
  if (has_at(4, "ORTM")) return "a model in ONNX Runtime's own format; use the .onnx file that it was made from";
  if (has_at(4, "TFL3")) return "a TensorFlow Lite model";
  if (has_at(0, "\x89HDF")) return "an HDF5 file, such as a Keras model";
  if (has_at(0, "\x93NUMPY")) return "a NumPy array";
  if (has_at(0, "\x1f\x8b")) return "a gzip archive; unpack it first";
  if (!head.empty() && std::all_of(head.begin(), head.end(), is_text)) return text.starts_with('{') ? "JSON" : "text";
  return std::nullopt;
}

}  // namespace whimbrel
