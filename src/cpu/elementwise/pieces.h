// Cuts a block of a walk into pieces that are contiguous in every array, for the loops of spans.h. An operand that is
// broadcast or strided is copied into a small buffer, and short rows are joined.
#pragma once

#include <algorithm>

#include "cpu/move/transpose.h"
#include "cpu/move/walk.h"

namespace whimbrel::cpu {

// The most elements of a piece, if any operand needs its buffer.
inline constexpr int64_t kPieceElements = 512;

struct Piece {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;

  int64_t count() const { return rows * columns; }
};

// One input of a block, whose elements take up to 8 bytes.
class PieceReader {
 public:
  PieceReader(const void* data, size_t element_size, const WalkBlock& block, int array)
      : size_(static_cast<int64_t>(element_size)),
        first_(static_cast<const char*>(data) + block.start[array] * size_),
        row_step_(block.rows.step[array]),
        column_step_(block.columns.size == 1 ? 1 : block.columns.step[array]) {}

  bool has_contiguous_rows() const { return column_step_ == 1; }

  const void* read(const Piece& piece) {
    const char* from = first_ + (piece.row * row_step_ + piece.column * column_step_) * size_;
    if (column_step_ == 1 && (piece.rows == 1 || row_step_ == piece.columns)) return from;
    // What is broadcast along the way stays in the buffer.
    if (from != buffered_from_ || piece.count() > buffered_count_) {
      const WalkBlock copy{{}, {piece.rows, {piece.columns, row_step_}}, {piece.columns, {1, column_step_}}};
      copy_block(from, buffer_, copy, size_);
      buffered_from_ = from;
      buffered_count_ = piece.count();
    }
    return buffer_;
  }

 private:
  int64_t size_;
  const char* first_;
  int64_t row_step_;
  int64_t column_step_;
  const char* buffered_from_ = nullptr;
  int64_t buffered_count_ = 0;
  alignas(64) char buffer_[kPieceElements * 8];
};

// Calls body(piece, its first element in array 0), whose columns must be adjacent.
template <class Body>
void for_each_piece(const WalkBlock& block, bool has_contiguous_rows, const Body& body) {
  constexpr int64_t kShortRow = 48;
  const int64_t columns = block.columns.size;
  const bool joins_rows = columns < kShortRow && block.rows.step[0] == columns;
  const int64_t height = joins_rows ? kPieceElements / columns : 1;
  const int64_t width = has_contiguous_rows ? columns : kPieceElements;
  for (int64_t row = 0; row < block.rows.size; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      body(Piece{row, std::min(height, block.rows.size - row), column, std::min(width, columns - column)},
           block.row_start(0, row) + column);
    }
  }
}

}  // namespace whimbrel::cpu
