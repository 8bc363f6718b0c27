#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/fail.h"

namespace whimbrel {

using Bytes = std::span<const std::byte>;

// Thrown for bytes that are not a protocol buffer of the expected form.
using WireError = protozero::exception;

// Steps through one protocol buffer message. Unlike protozero alone, it checks each field's wire type.
class Message {
 public:
  explicit Message(Bytes bytes) : reader_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

  bool next() {
    skip_foreign_fields();
    field_start_ = reader_.data().data();
    return reader_.next();
  }
  uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  // The field as it stands in the file, with its tag.
  Bytes whole_field() {
    skip();
    return std::as_bytes(std::span(field_start_, reader_.data().data()));
  }

  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  Bytes bytes() {
    const protozero::data_view view = expect(Wire::length_delimited).get_view();
    return {reinterpret_cast<const std::byte*>(view.data()), view.size()};
  }
  std::string text() { return expect(Wire::length_delimited).get_string(); }
  Message message() { return Message(bytes()); }

  // A repeated field may come packed or an element at a time.
  void append(std::vector<int64_t>& values) {
    if (!packed()) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append(std::vector<float>& values) { packed() ? append_packed(values) : values.push_back(real()); }
  void append(std::vector<double>& values) {
    packed() ? append_packed(values) : values.push_back(expect(Wire::fixed64).get_double());
  }

  // A StringStringEntryProto.
  void append(std::map<std::string, std::string>& entries) {
    std::string key;
    std::string value;
    for (Message entry = message(); entry.next();) {
      if (entry.field() > 2) {
        entry.skip();
      } else {
        (entry.field() == 1 ? key : value) = entry.text();
      }
    }
    entries[key] = value;
  }

 private:
  using Wire = protozero::pbf_wire_type;

  // ONNX has no groups, and no field numbers in the range that protozero refuses, but a file may.
  void skip_foreign_fields() {
    constexpr uint64_t kStartGroup = 3;
    constexpr uint64_t kEndGroup = 4;
    const char* next = reader_.data().data();
    const char* const end = next + reader_.length();
    for (int64_t depth = 0; next != end || depth > 0;) {
      const uint64_t tag = protozero::decode_varint(&next, end);
      const uint64_t type = tag & 7;
      if (depth == 0 && type != kStartGroup && (tag >> 3 < 19000 || tag >> 3 > 19999)) return;
      depth += type == kStartGroup ? 1 : type == kEndGroup ? -1 : 0;
      if (type > 5 || depth < 0) throw protozero::unknown_pbf_wire_type_exception();
      const uint64_t number = type == 0 || type == 2 ? protozero::decode_varint(&next, end) : 0;
      const uint64_t length = type == 2 ? number : type == 1 ? 8 : type == 5 ? 4 : 0;
      if (length > static_cast<uint64_t>(end - next)) throw protozero::end_of_buffer_exception();
      next += length;
      reader_ = protozero::pbf_reader(next, end - next);
    }
  }

  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }

  protozero::pbf_reader& expect(Wire type) {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  template <class T>
  void append_packed(std::vector<T>& values) {
    const Bytes data = bytes();
    if (data.size() % sizeof(T) != 0) throw protozero::invalid_length_exception();
    const size_t known = values.size();
    values.resize(known + data.size() / sizeof(T));
    if (!data.empty()) std::memcpy(values.data() + known, data.data(), data.size());
  }

  protozero::pbf_reader reader_;
  const char* field_start_ = nullptr;
};

}  // namespace whimbrel
