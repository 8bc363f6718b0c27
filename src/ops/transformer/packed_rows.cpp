// The operators with which passes/rows/skip_rows.cpp leaves out the positions that nothing needs.
#include <algorithm>
#include <cstring>

#include "cpu/convert/convert.h"
#include "ops/registry.h"
#include "ops/transformer/row_ranges.h"

namespace whimbrel {
namespace {

// Chooses the ranges. The inputs from `first` on are there for their shapes: unless all of them start with the same
// batch and length, something broadcasts or reshapes across positions, and nothing is left out.
class RowChoice : public Operator {
 public:
  void infer(Inference& io) const override { io.set(0, {ValueKind::Tensor, ElementType::Int64, Dims{Dim::unknown()}}); }

 protected:
  static bool all_start_with(const Call& io, int first, int64_t batch, int64_t length) {
    for (int i = first; i < io.inputs(); ++i) {
      if (io.input(i).shape()[0] != batch || io.input(i).shape()[1] != length) return false;
    }
    return true;
  }
};

// The same positions of each item, with bounds as Slice has them.
class SlicedRows final : public RowChoice {
 public:
  explicit SlicedRows(Attributes& attributes)
      : start_(attributes.require<int64_t>("start")), end_(attributes.require<int64_t>("end")) {}

  void run(Call& io) const override {
    const int64_t batch = io.input(0).shape()[0];
    const int64_t length = io.input(0).shape()[1];
    const auto position = [&](int64_t bound) {
      return std::clamp<int64_t>(bound < 0 ? bound + length : bound, 0, length);
    };
    const int64_t count = position(end_) - position(start_);
    if (count <= 0 || count == length || io.input(0).size() == 0 || !all_start_with(io, 0, batch, length))
      return RowRanges::write_all(io);
    Shape ranges(2 * batch, position(start_));
    for (int64_t item = 0; item < batch; ++item) ranges[2 * item + 1] += count;
    RowRanges::write(io, length, ranges);
  }

 private:
  int64_t start_;
  int64_t end_;
};

// Each item up to the last key that an attention mask [batch, heads, queries, keys] leaves any query. The mask is a
// float to add, or a condition whose other keys get `fill`.
//
// Nothing is left out if the rest of the graph may read it, nor where a guard does not hide it: the last inputs are
// masks, each of which hides the positions where it has its entry of `guard_values`. If no output has the padding
// either, and the attention's mask is so low that the keys have no weight, nothing can tell that it was left out.
// Otherwise it takes skip_padding, or the rows' lengths.
class UnpaddedRows final : public RowChoice {
 public:
  explicit UnpaddedRows(Attributes& attributes)
      : fill_(attributes.require<float>("fill")),
        inverts_(attributes.require<bool>("invert_keep")),
        padding_is_read_(attributes.require<bool>("padding_is_read")),
        padding_is_returned_(attributes.require<bool>("padding_is_returned")),
        guard_values_(attributes.require<Floats>("guard_values")) {}

  void run(Call& io) const override {
    const Tensor& mask = io.input(0);
    const int64_t batch = mask.shape()[0];
    const int64_t length = mask.shape()[3];
    if (padding_is_read_ || mask.size() == 0 || !all_start_with(io, 1, batch, length) ||
        (mask.shape()[2] != 1 && mask.shape()[2] != length))
      return RowRanges::write_all(io);
    const bool asked = io.context().skip_padding;
    // Lengths say nothing of a sequence that the model has made longer or shorter than its inputs.
    const std::span lengths = io.context().row_lengths;
    const bool has_lengths = !asked && std::ssize(lengths) == batch && std::ranges::max(lengths) == length;

    Shape ranges(2 * batch, 0);
    bool leaves_out = false;
    for (int64_t item = 0; item < batch; ++item) {
      const KeptKeys kept = asked || has_lengths ? kept_keys(mask, item, kLowMask) : KeptKeys{length, length};
      int64_t end = kept.end;
      if (has_lengths) end = std::max(end, lengths[item]);
      if (end == 0) end = length;
      if (!padding_is_returned_ && !asked) {
        const KeptKeys proven = kept_keys(mask, item, kWeightlessMask);
        if (proven.first_fully_masked_query == length) end = std::min(end, proven.end);
      }
      for (size_t i = 0; i < guard_values_.size() && end < length; ++i)
        end = unhidden_end(io.input(io.inputs() - static_cast<int>(guard_values_.size() - i)), guard_values_[i], item,
                           end);
      if (asked && kept.first_fully_masked_query < end) end = length;
      ranges[2 * item + 1] = end;
      leaves_out = leaves_out || end < length;
    }
    leaves_out ? RowRanges::write(io, length, ranges) : RowRanges::write_all(io);
  }

 private:
  // Older exports mask with -10000, which a large score could outweigh. No score can outweigh the second constant.
  static constexpr float kLowMask = -1e4F;
  static constexpr float kWeightlessMask = -1e30F;

  struct KeptKeys {
    // One past the last key that any query keeps.
    int64_t end;
    // The first query that keeps no key, and so weighs them all. The length if there is none.
    int64_t first_fully_masked_query;
  };

  // One past the last position of the item that a guard does not hide, and at least `least`.
  static int64_t unhidden_end(const Tensor& guard, float hidden, int64_t item, int64_t least) {
    const int64_t length = guard.shape()[1];
    const int64_t width = guard.size() / (guard.shape()[0] * length);
    std::vector<double> tail((length - least) * width);
    const auto* start =
        static_cast<const std::byte*>(guard.raw_data()) + (item * length + least) * width * element_size(guard.type());
    cpu::convert_serially(start, guard.type(), tail.data(), ElementType::Float64, std::ssize(tail));
    const auto last = std::find_if(tail.rbegin(), tail.rend(), [&](double value) { return value != hidden; });
    return last == tail.rend() ? least : least + (tail.rend() - last - 1) / width + 1;
  }

  // A key counts as masked where the mask gives it `masked_from` or less.
  KeptKeys kept_keys(const Tensor& mask, int64_t item, float masked_from) const {
    const bool is_condition = mask.type() == ElementType::Bool;
    const auto* flags = static_cast<const uint8_t*>(mask.raw_data());
    const auto* addends = static_cast<const float*>(mask.raw_data());
    const auto is_masked = [&](int64_t i) {
      return is_condition ? (flags[i] != 0) == inverts_ && fill_ <= masked_from : addends[i] <= masked_from;
    };
    const int64_t length = mask.shape()[3];
    const int64_t queries = mask.shape()[1] * mask.shape()[2];
    KeptKeys found{0, length};
    for (int64_t row = item * queries; row < (item + 1) * queries && found.end < length; ++row) {
      int64_t kept = length;
      while (kept > 0 && is_masked(row * length + kept - 1)) --kept;
      found.end = std::max(found.end, kept);
      if (kept == 0) found.first_fully_masked_query = std::min(found.first_fully_masked_query, row % mask.shape()[2]);
    }
    return found;
  }

  float fill_;
  bool inverts_;
  bool padding_is_read_;
  bool padding_is_returned_;
  Floats guard_values_;
};

// From the plain form to the packed one, or back. What was left out repeats the nearest row: a model may divide by a
// row's norm before it applies its mask, which zeros would not survive.
class MoveRows final : public Operator {
 public:
  MoveRows(Attributes& /*attributes*/, bool packs) : packs_(packs) {}

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    Dims shape = io.shape(0);
    if (const RowRanges ranges(io.tensor(1)); !ranges.is_all()) {
      shape[0] = packs_ ? 1 : ranges.batch();
      shape[1] = packs_ ? ranges.offsets().back() : ranges.length();
    }
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const RowRanges ranges(io.input(1));
    if (ranges.is_all()) return io.set_output(0, io.take(0));
    const Tensor& in = io.input(0);
    const auto row = static_cast<int64_t>(in.byte_size()) / (in.shape()[0] * in.shape()[1]);
    const auto* from = static_cast<const std::byte*>(in.raw_data());
    auto* to = static_cast<std::byte*>(io.output(0).raw_data());
    const Shape offsets = ranges.offsets();
    io.compute().parallel_for(ranges.batch(), [&](int64_t item, int) {
      const int64_t plain = item * ranges.length() * row;
      const int64_t start = ranges.start(item) * row;
      const int64_t bytes = ranges.count(item) * row;
      if (packs_) return static_cast<void>(std::memcpy(to + offsets[item] * row, from + plain + start, bytes));
      const std::byte* own = from + offsets[item] * row;
      for (int64_t at = 0; at < start; at += row) std::memcpy(to + plain + at, own, row);
      std::memcpy(to + plain + start, own, bytes);
      for (int64_t at = start + bytes; at < ranges.length() * row; at += row)
        std::memcpy(to + plain + at, own + bytes - row, row);
    });
  }

 private:
  bool packs_;
};

// The same for a shape, as a Reshape takes it or a Shape gives it.
class MoveShape final : public Operator {
 public:
  MoveShape(Attributes& /*attributes*/, bool packs) : packs_(packs) {}

  void infer(Inference& io) const override { io.set(0, io.facts(0)); }

  void run(Call& io) const override {
    const RowRanges ranges(io.input(1));
    if (ranges.is_all()) return io.set_output(0, io.take(0));
    auto* sizes = io.output<int64_t>(0);
    std::copy_n(io.input<int64_t>(0), io.input(0).size(), sizes);
    sizes[0] = packs_ ? 1 : ranges.batch();
    sizes[1] = packs_ ? ranges.offsets().back() : ranges.length();
  }

 private:
  bool packs_;
};

}  // namespace

void add_packed_rows_ops(Registry& ops) {
  ops.add<SlicedRows>("whimbrel.SlicedRows", since(1)).inputs(1, kAnyNumber).keeps_half();
  ops.add<UnpaddedRows>("whimbrel.UnpaddedRows", since(1)).inputs(2, kAnyNumber).keeps_half();
  ops.add<MoveRows>("whimbrel.PackRows", since(1), true).inputs(2).moves_data();
  // It is a view whenever nothing is left out, which spares a run's output a copy.
  ops.add<MoveRows>("whimbrel.UnpackRows", since(1), false).inputs(2).view();
  ops.add<MoveShape>("whimbrel.PackedShape", since(1), true).inputs(2);
  ops.add<MoveShape>("whimbrel.UnpackedShape", since(1), false).inputs(2);
}

}  // namespace whimbrel
