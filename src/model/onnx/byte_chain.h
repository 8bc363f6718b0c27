#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "model/onnx/wire.h"

namespace whimbrel {

// The bytes of a file that is to be written, in pieces, so that weights are never copied into one string.
class ByteChain {
 public:
  int64_t size() const { return size_; }

  // Large pieces are only pointed at, and must outlive the chain unless `owner` keeps them.
  void append(Bytes bytes, std::shared_ptr<const void> owner = nullptr) {
    if (bytes.size() >= kPointFrom) {
      pieces_.push_back({size_, {}, bytes, std::move(owner)});
    } else {
      if (pieces_.empty() || !pieces_.back().borrowed.empty()) pieces_.push_back({size_});
      pieces_.back().own.insert(pieces_.back().own.end(), bytes.begin(), bytes.end());
    }
    size_ += static_cast<int64_t>(bytes.size());
  }

  void append(ByteChain other) {
    for (Piece& piece : other.pieces_) {
      if (piece.bytes().size() < kPointFrom) {
        append(piece.bytes());
        continue;
      }
      piece.offset = std::exchange(size_, size_ + static_cast<int64_t>(piece.bytes().size()));
      pieces_.push_back(std::move(piece));
    }
  }

  // Leaves a gap, which a file reads as zeros.
  void skip_to(int64_t offset) {
    size_ = offset;
    pieces_.push_back({size_});
  }

  // Protocol buffer fields.
  void add(uint32_t field, int64_t number) {
    add_varint(field << 3);
    add_varint(number);
  }
  void add(uint32_t field, ByteChain message) {
    add_varint(field << 3 | 2);
    add_varint(message.size());
    append(std::move(message));
  }
  void add(uint32_t field, std::string_view text) {
    ByteChain content;
    const Bytes bytes = std::as_bytes(std::span(text));
    content.pieces_.push_back({0, {bytes.begin(), bytes.end()}});
    content.size_ = static_cast<int64_t>(text.size());
    add(field, std::move(content));
  }

  // Calls write(offset, bytes) on the parts of a range. Any threads may call it at once.
  void for_each_in(int64_t offset, int64_t length, FunctionRef<void(int64_t, Bytes)> write) const {
    auto piece =
        std::partition_point(pieces_.begin(), pieces_.end(), [&](const Piece& one) { return one.end() <= offset; });
    for (; piece != pieces_.end() && piece->offset < offset + length; ++piece) {
      const int64_t begin = std::max(offset, piece->offset);
      write(begin, piece->bytes().subspan(begin - piece->offset, std::min(offset + length, piece->end()) - begin));
    }
  }

 private:
  static constexpr size_t kPointFrom = 4096;

  struct Piece {
    int64_t offset;
    std::vector<std::byte> own = {};
    Bytes borrowed = {};
    std::shared_ptr<const void> owner = nullptr;

    Bytes bytes() const { return borrowed.empty() ? Bytes(own) : borrowed; }
    int64_t end() const { return offset + static_cast<int64_t>(bytes().size()); }
  };

  void add_varint(uint64_t number) {
    std::string text;
    protozero::write_varint(std::back_inserter(text), number);
    append(std::as_bytes(std::span(text)));
  }

  std::vector<Piece> pieces_;
  int64_t size_ = 0;
};

}  // namespace whimbrel
