#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "cli/byte_reader.h"
#include "cli/text.h"

namespace whimbrel::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
// As in NumPy.
constexpr size_t kMostAxes = 64;

constexpr std::array<std::pair<std::string_view, ElementType>, 14> kTypes{{
    {"b1", ElementType::Bool},
    {"i1", ElementType::Int8},
    {"i2", ElementType::Int16},
    {"i4", ElementType::Int32},
    {"i8", ElementType::Int64},
    {"u1", ElementType::UInt8},
    {"u2", ElementType::UInt16},
    {"u4", ElementType::UInt32},
    {"u8", ElementType::UInt64},
    {"f2", ElementType::Float16},
    {"f4", ElementType::Float32},
    {"f8", ElementType::Float64},
    {"c8", ElementType::Complex64},
    {"c16", ElementType::Complex128},
}};

struct Layout {
  ElementType type = ElementType::String;
  size_t item_bytes = 0;
  /// The unit that has a byte order: a number, half of a complex one, or a string's character.
  size_t word_bytes = 1;
  bool big_endian = false;
};

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header is a Python dict. This is its text from a key's value onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) reject("the .npy header has no '{}'", key);
  header.remove_prefix(at + key.size() + (at + key.size() < header.size() ? 1 : 0));
  skip(header, ": ");
  return header;
}

template <class Integer>
Integer take_size(std::string_view& text) {
  Integer size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || size < 0) reject("the .npy header has a bad size at '{}'", text.substr(0, 24));
  text.remove_prefix(end - text.data());
  return size;
}

Shape parse_header_shape(std::string_view text) {
  Shape shape;
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) {
    if (shape.size() == kMostAxes) reject("the .npy header has more than {} dimensions", kMostAxes);
    shape.push_back(take_size<int64_t>(text));
  }
  return shape;
}

Layout parse_layout(std::string_view text) {
  if (text.empty() || text.starts_with('[')) reject("arrays of records are not supported");
  const std::string_view descriptor = text.substr(1, text.find(text.front(), 1) - 1);
  std::string_view code = descriptor;
  skip(code, "<>|=");
  Layout layout{.big_endian = descriptor.starts_with('>')};
  if (code.starts_with('O')) reject("the array holds pickled objects; save strings with dtype=str");
  if (code.starts_with('U') || code.starts_with('S')) {
    layout.word_bytes = code.front() == 'U' ? sizeof(char32_t) : 1;
    code.remove_prefix(1);
    // NumPy gives even an empty string one character, which ties the number of strings to the file's size.
    layout.item_bytes = std::max(take_size<int32_t>(code), 1) * layout.word_bytes;
    return layout;
  }
  const auto* known = std::find_if(kTypes.begin(), kTypes.end(), [&](const auto& type) { return type.first == code; });
  if (known == kTypes.end()) reject("NumPy's type '{}' is not supported; use an ONNX .pb tensor", descriptor);
  layout.type = known->second;
  layout.item_bytes = bit_width(layout.type) / 8;
  layout.word_bytes = code.front() == 'c' ? layout.item_bytes / 2 : layout.item_bytes;
  return layout;
}

std::string to_row_major(std::string_view items, const Shape& shape, size_t item_bytes) {
  std::string result(items.size(), '\0');
  if (items.empty()) return result;
  Shape strides(shape.size(), static_cast<int64_t>(item_bytes));
  for (size_t axis = 1; axis < shape.size(); ++axis) strides[axis] = strides[axis - 1] * shape[axis - 1];
  Shape index(shape.size(), 0);
  int64_t source = 0;
  for (size_t target = 0; target < result.size(); target += item_bytes) {
    std::memcpy(&result[target], &items[source], item_bytes);
    for (size_t axis = shape.size(); axis-- > 0;) {
      source += strides[axis];
      if (++index[axis] < shape[axis]) break;
      source -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

std::string parse_string(std::string_view item, size_t character_bytes) {
  std::string text(item);
  if (character_bytes > 1) {
    std::u32string characters(item.size() / character_bytes, 0);
    std::memcpy(characters.data(), item.data(), item.size());
    text = encode_utf8(characters);
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

std::string npy_header(std::string_view code, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{},", size);
  std::string dict = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code, sizes);
  // The elements start at a multiple of 64 bytes, after the version, the length and a newline.
  dict.append(63 - (kMagic.size() + 4 + dict.size()) % 64, ' ') += '\n';
  return std::string(kMagic) + '\1' + '\0' + static_cast<char>(dict.size()) + static_cast<char>(dict.size() >> 8) +
         dict;
}

std::optional<std::string> strings_to_npy(const Tensor& tensor) {
  std::vector<std::u32string> strings;
  size_t longest = 1;
  for (const std::string& text : tensor.values<std::string>()) {
    const std::optional<std::u32string> characters = decode_utf8(text);
    if (!characters || text.ends_with('\0')) return std::nullopt;
    longest = std::max(longest, characters->size());
    strings.push_back(*characters);
  }
  std::string file = npy_header(fmt::format("U{}", longest), tensor.shape());
  for (std::u32string& characters : strings) {
    characters.resize(longest);
    file.append(reinterpret_cast<const char*>(characters.data()), longest * sizeof(char32_t));
  }
  return file;
}

}  // namespace

// Both numbers together have fewer digits than would pass the next multiple of 64 bytes.
std::string float_table_header(int64_t rows, int64_t columns) { return npy_header("f4", {rows, columns}); }

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor parse_npy(std::string_view bytes) {
  if (!is_npy(bytes)) reject("this is not a .npy file");
  ByteReader reader(bytes, kMagic.size());
  const uint64_t version = reader.number(1);
  if (version < 1 || version > 3) reject(".npy version {} is not supported", version);
  reader.take(1);
  const std::string_view header = reader.take(reader.number(version == 1 ? 2 : 4));
  const Layout layout = parse_layout(value_of(header, "descr"));
  const Shape shape = parse_header_shape(value_of(header, "shape"));

  const int64_t count = element_count(shape);
  if (static_cast<uint64_t>(count) > reader.rest().size() / layout.item_bytes) {
    reject("the file is cut short: shape {} takes {} elements of {} bytes, but there are {} bytes", to_string(shape),
           count, layout.item_bytes, reader.rest().size());
  }
  const std::string_view stored = reader.take(count * layout.item_bytes);
  const bool fortran_order = value_of(header, "fortran_order").starts_with("True");
  std::string items = fortran_order ? to_row_major(stored, shape, layout.item_bytes) : std::string(stored);
  for (size_t at = 0; layout.big_endian && at < items.size(); at += layout.word_bytes) {
    std::reverse(&items[at], &items[at + layout.word_bytes]);
  }

  Tensor tensor(layout.type, shape);
  if (layout.type == ElementType::String) {
    ByteReader strings(items);
    for (std::string& text : tensor.values<std::string>()) {
      text = parse_string(strings.take(layout.item_bytes), layout.word_bytes);
    }
  } else if (layout.type == ElementType::Bool) {
    std::transform(items.begin(), items.end(), tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else {
    std::copy(items.begin(), items.end(), static_cast<char*>(tensor.raw_data()));
  }
  return tensor;
}

std::optional<std::string> to_npy(const Tensor& tensor) {
  if (tensor.type() == ElementType::String) return strings_to_npy(tensor);
  for (const auto& [code, type] : kTypes) {
    if (type != tensor.type()) continue;
    return npy_header(code, tensor.shape()).append(static_cast<const char*>(tensor.raw_data()), tensor.byte_size());
  }
  return std::nullopt;
}

}  // namespace whimbrel::cli
