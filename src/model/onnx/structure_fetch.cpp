#include "model/onnx/structure_fetch.h"

#include <algorithm>
#include <array>
#include <protozero/varint.hpp>

namespace whimbrel {
namespace {

// A shorter field is read whole, without a look inside.
constexpr size_t kShortField = size_t{16} << 10;
constexpr size_t kLongestHeader = 20;
constexpr int kDeepest = 256;

enum class Proto { Model, Function, Graph, Node, Attribute, Tensor, RawData };

struct NestedField {
  Proto outer;
  uint64_t field;
  Proto inner;
};

constexpr std::array<NestedField, 9> kFieldsWithTensors{{{Proto::Model, 7, Proto::Graph},
                                                         {Proto::Model, 25, Proto::Function},
                                                         {Proto::Function, 7, Proto::Node},
                                                         {Proto::Graph, 1, Proto::Node},
                                                         {Proto::Graph, 5, Proto::Tensor},
                                                         {Proto::Node, 5, Proto::Attribute},
                                                         {Proto::Attribute, 5, Proto::Tensor},
                                                         {Proto::Attribute, 6, Proto::Graph},
                                                         {Proto::Tensor, 9, Proto::RawData}}};

// It goes through the file once, from the front. Whatever it does not understand, it reads for the reader to judge.
class StructureFetch {
 public:
  explicit StructureFetch(FileImage& image)
      : image_(image), start_(reinterpret_cast<const char*>(image.bytes().data())) {}

  void message(Proto proto, size_t at, size_t end, int depth) {
    try {
      while (at < end && depth < kDeepest) at = field(proto, at, end, depth);
    } catch (const protozero::exception&) {
      // The rest of the message is damaged.
    }
    need(at, end);
  }

 private:
  void need(size_t begin, size_t end) {
    if (end <= done_ || begin >= end) return;
    begin = std::max(begin, done_);
    done_ = std::min(std::max(end, begin + kReadAhead), image_.bytes().size());
    image_.load_range(begin, done_);
  }

  // Returns where the next one starts.
  size_t field(Proto proto, size_t at, size_t end, int depth) {
    need(at, std::min(at + kLongestHeader, end));
    const char* next = start_ + at;
    const uint64_t tag = protozero::decode_varint(&next, start_ + end);
    const uint64_t wire_type = tag & 7;
    if (wire_type == 1 || wire_type == 5) return std::min<size_t>(next - start_ + (wire_type == 1 ? 8 : 4), end);
    if (wire_type != 0 && wire_type != 2) throw protozero::unknown_pbf_wire_type_exception();
    const uint64_t length = protozero::decode_varint(&next, start_ + end);
    const size_t body = next - start_;
    if (wire_type == 0) return body;
    if (length > end - body) throw protozero::end_of_buffer_exception();
    const auto* nesting = std::ranges::find_if(kFieldsWithTensors,
                                               [&](auto& one) { return one.outer == proto && one.field == tag >> 3; });
    if (length < kShortField || nesting == kFieldsWithTensors.end()) {
      need(body, body + length);
    } else if (nesting->inner != Proto::RawData) {
      message(nesting->inner, body, body + length, depth + 1);
    }
    return body + length;
  }

  static constexpr size_t kReadAhead = size_t{8} << 10;

  FileImage& image_;
  const char* start_;
  // Everything that the parser needs before this offset has been read.
  size_t done_ = 0;
};

}  // namespace

void fetch_structure(FileImage& image) {
  if (image.is_on_demand()) StructureFetch(image).message(Proto::Model, 0, image.bytes().size(), 0);
}

}  // namespace whimbrel
