#include "ops/tensor/move.h"

#include <algorithm>

#include "cpu/convert/packed.h"
#include "cpu/move/transpose.h"
#include "ops/characters.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {

Mover::Mover(const Tensor& source, Tensor& target)
    : source_(static_cast<const char*>(source.raw_data())),
      target_(static_cast<char*>(target.raw_data())),
      bits_(bit_width(target.type())),
      size_(target.type() == ElementType::String ? 0 : bits_ / 8),
      counter_(size_ == 0 ? counter_of(target) : nullptr) {
  if (source.type() != target.type()) {
    fail(ErrorCode::InvalidModel, "the inputs have types {} and {}, but must agree", target.type(), source.type());
  }
  cpu::clear_padding(target_, target.size(), bits_);
}

void Mover::copy_specially(int64_t from, int64_t to, int64_t count) const {
  if (bits_ >= 8) {
    auto* target = reinterpret_cast<std::string*>(target_) + to;
    for (const std::string& text : std::span(reinterpret_cast<const std::string*>(source_) + from, count)) {
      count_characters(counter_, text.size());
      *target++ = text;
    }
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    cpu::write_packed(target_, to + i, bits_, cpu::read_packed(source_, from + i, bits_));
  }
}

void Mover::copy(const cpu::Walk& walk, int64_t from, int64_t to, const Compute& compute) const {
  if (size_ != 0) return cpu::copy_strided(source_ + from * size_, target_ + to * size_, walk, size_, compute);
  walk.for_each_block(compute.serial(), [&](const cpu::WalkBlock& block) {
    for (int64_t row = 0; row < block.rows.size; ++row) {
      for (int64_t i = 0; i < block.columns.size; ++i) {
        copy_specially(from + block.row_start(1, row) + i * block.columns.step[1],
                       to + block.row_start(0, row) + i * block.columns.step[0], 1);
      }
    }
  });
}

void Mover::copy_box(const Shape& sizes, int64_t from, const Shape& from_strides, int64_t to, const Shape& to_strides,
                     const Compute& compute) const {
  cpu::Walk walk;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0) return;
    walk.add_axis(sizes[axis], {to_strides[axis], from_strides[axis]});
  }
  copy(walk, from, to, compute);
}

void fill_with(const Tensor& value, Tensor& target, const Compute& compute) {
  Mover(value, target).copy_box({target.size()}, 0, {0}, 0, {1}, compute);
}

void fill_zeros(Tensor& target) {
  if (target.type() != ElementType::String && target.size() > 0) std::memset(target.raw_data(), 0, target.byte_size());
}

Tensor& output_as_copy(Call& io) {
  const Tensor& in = io.input(0);
  Tensor& out = io.output(0);
  if (out.raw_data() != in.raw_data()) Mover(in, out).copy_box({in.size()}, 0, {1}, 0, {1}, io.compute());
  return out;
}

bool try_view(Call& io, int output, const Tensor& source, int64_t first) {
  const int bits = bit_width(source.type());
  if (bits < 8) return false;
  const char* data = static_cast<const char*>(source.raw_data()) + first * (bits / 8);
  io.set_output(output, Tensor::view(source.type(), io.output_shape(output), data, source.owner()));
  return true;
}

void index_out_of_range(int64_t index, int64_t size) {
  fail(ErrorCode::InvalidArgument, "index {} is outside the range [{}, {}]", index, -size, size - 1);
}

Tensor index_input(const Call& io, int index) {
  const ElementType type = io.input(index).type();
  if (type != ElementType::Int64 && type != ElementType::Int32) {
    fail(ErrorCode::InvalidModel, "input {} has type {}, but must be int32 or int64", index, type);
  }
  return as_type(io, io.input(index), ElementType::Int64);
}

Dims sizes_input(const Inference& io, int index) {
  constexpr int64_t kLongest = 64;
  try {
    return io.ints(index);
  } catch (const Undecided&) {
    const int64_t count = product(io.shape(index)).number();
    if (count > kLongest) throw;
    return Dims(count, Dim::unknown());
  }
}

Dim checked_size(Dim size) {
  if (!size.is_number()) return never_negative(size) ? size : Dim::unknown();
  if (size.number() < 0) fail(ErrorCode::InvalidArgument, "the size {} is negative", size);
  return size;
}

}  // namespace whimbrel
