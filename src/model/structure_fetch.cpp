#include "model/structure_fetch.h"

#include <algorithm>
#include <array>
#include <protozero/varint.hpp>

namespace whimbrel {
namespace {

// A shorter field is read whole, without a look inside.
constexpr size_t kShortField = size_t{16} << 10;
constexpr size_t kLongestHeader = 20;
constexpr int kDeepest = 256;

enum class Kind { Model, Function, Graph, Node, Attribute, Tensor, RawData };

struct Nesting {
  Kind outer;
  uint64_t field;
  Kind inner;
};

constexpr std::array<Nesting, 9> kNestings{{{Kind::Model, 7, Kind::Graph},
                                            {Kind::Model, 25, Kind::Function},
                                            {Kind::Function, 7, Kind::Node},
                                            {Kind::Graph, 1, Kind::Node},
                                            {Kind::Graph, 5, Kind::Tensor},
                                            {Kind::Node, 5, Kind::Attribute},
                                            {Kind::Attribute, 5, Kind::Tensor},
                                            {Kind::Attribute, 6, Kind::Graph},
                                            {Kind::Tensor, 9, Kind::RawData}}};

// It goes through the file once, from the front. Whatever it does not understand, it reads for the reader to judge.
class StructureFetch {
 public:
  explicit StructureFetch(FileImage& image)
      : image_(image), start_(reinterpret_cast<const char*>(image.bytes().data())) {}

  void message(Kind kind, size_t at, size_t end, int depth) {
    try {
      while (at < end && depth < kDeepest) at = field(kind, at, end, depth);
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
    image_.bring_in(begin, done_);
  }

  // Returns where the next one starts.
  size_t field(Kind kind, size_t at, size_t end, int depth) {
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
    const auto* nesting =
        std::ranges::find_if(kNestings, [&](auto& one) { return one.outer == kind && one.field == tag >> 3; });
    if (length < kShortField || nesting == kNestings.end()) {
      need(body, body + length);
    } else if (nesting->inner != Kind::RawData) {
      message(nesting->inner, body, body + length, depth + 1);
    }
    return body + length;
  }

  static constexpr size_t kReadAhead = size_t{8} << 10;

  FileImage& image_;
  const char* start_;
  // All that is needed before this is there.
  size_t done_ = 0;
};

}  // namespace

void fetch_structure(FileImage& image) {
  if (image.is_on_demand()) StructureFetch(image).message(Kind::Model, 0, image.bytes().size(), 0);
}

}  // namespace whimbrel
