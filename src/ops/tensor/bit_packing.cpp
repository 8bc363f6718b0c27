#include <algorithm>
#include <bit>

#include "cpu/move/walk.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/move.h"

namespace whimbrel {
namespace {

// Along one axis, each group of codes is the digits of a number, and the numbers are a little-endian stream of bits.
class BitPacking : public Operator {
 protected:
  explicit BitPacking(Attributes& attributes) : axis_(attributes.get<int64_t>("axis", -1)) {
    // With `bits`, the other two stay unread, which is an error.
    if (const auto bits = attributes.find<int64_t>("bits")) {
      if (*bits < 1 || *bits > 8) fail(ErrorCode::InvalidModel, "attribute 'bits' is {}, but must be 1 to 8", *bits);
      radix_ = int64_t{1} << *bits;
    } else {
      radix_ = attributes.require<int64_t>("radix");
      group_ = attributes.require<int64_t>("group_size");
    }
    bool fits = radix_ >= 2 && radix_ <= 256 && group_ >= 1;
    for (int64_t i = 0; fits && i < group_; ++i) fits = !__builtin_mul_overflow(numbers_, radix_, &numbers_);
    if (!fits) fail(ErrorCode::InvalidModel, "groups of {} codes in radix {} cannot be packed", group_, radix_);
    width_ = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers_ - 1)));
  }

  static int64_t word_bits(ElementType type) {
    if (type != ElementType::UInt8 && type != ElementType::UInt32)
      fail(ErrorCode::InvalidModel, "the words have type {}, but must be uint8 or uint32", type);
    return type == ElementType::UInt8 ? 8 : 32;
  }

  Dim word_count(Dim codes, int64_t bits) const {
    return ((codes + (group_ - 1)) / group_ * width_ + (bits - 1)) / bits;
  }

  // One group of one row.
  struct Group {
    int64_t first_code;  // Its codes are `stride` apart, and so are its row's words.
    int64_t codes;
    int64_t stride;
    int64_t first_word;
    int64_t first_bit;
  };

  void for_each_group(const Call& io, const Tensor& codes, const Tensor& words,
                      FunctionRef<void(const Group&)> body) const {
    const int axis = attribute_axis(axis_, codes.rank());
    const AxisSplit split = split_at(codes.shape(), axis);
    const int64_t grain = cpu::rows_per_grain(split.length);
    io.compute().parallel_ranges(split.outer * split.inner, grain, [&](int64_t row, int64_t end, int /*worker*/) {
      for (; row < end; ++row) {
        const auto start = [&](int64_t length) { return row / split.inner * length * split.inner + row % split.inner; };
        Group group{start(split.length), 0, split.inner, start(words.shape()[axis]), 0};
        for (int64_t left = split.length; left > 0; left -= group_) {
          group.codes = std::min(group_, left);
          body(group);
          group.first_code += group_ * split.inner;
          group.first_bit += width_;
        }
      }
    });
  }

  // Calls body(word, shift, done) for each word that holds bits of the group, of which `done` come before it.
  template <class Body>
  void for_each_word(const Group& group, int64_t bits, const Body& body) const {
    for (int64_t done = 0; done < width_;) {
      const int64_t bit = group.first_bit + done;
      body(group.first_word + bit / bits * group.stride, bit % bits, done);
      done += bits - bit % bits;
    }
  }

  int64_t axis_;
  int64_t radix_ = 0;
  int64_t group_ = 1;
  int64_t numbers_ = 1;
  int64_t width_ = 0;
};

class Pack final : public BitPacking {
 public:
  explicit Pack(Attributes& attributes)
      : BitPacking(attributes), type_(attributes.get("output_type", ElementType::UInt8)), bits_(word_bits(type_)) {}

  void infer(Inference& io) const override {
    io.set_type(0, type_);
    if (io.type(0) != ElementType::UInt8) unsupported_type(io.type(0));
    Dims shape = io.shape(0);
    Dim& size = shape[attribute_axis(axis_, io.rank(0))];
    size = word_count(size, bits_);
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const auto* codes = io.input<uint8_t>(0);
    Tensor& out = io.output(0);
    fill_zeros(out);
    with_type<uint8_t, uint32_t>(type_, [&]<class Word>() {
      Word* words = out.data<Word>();
      for_each_group(io, io.input(0), out, [&](const Group& group) {
        uint64_t number = 0;
        for (int64_t i = group.codes; i-- > 0;) {
          const int code = codes[group.first_code + i * group.stride];
          if (code >= radix_) fail(ErrorCode::InvalidArgument, "the code {} is not below {}", code, radix_);
          number = number * radix_ + code;
        }
        for_each_word(group, 8 * sizeof(Word), [&](int64_t word, int64_t shift, int64_t done) {
          words[word] |= static_cast<Word>(number >> done << shift);
        });
      });
    });
  }

 private:
  ElementType type_;
  int64_t bits_;
};

class Unpack final : public BitPacking {
 public:
  explicit Unpack(Attributes& attributes) : BitPacking(attributes) {}

  void infer(Inference& io) const override {
    io.set_type(0, ElementType::UInt8);
    Dims shape = io.shape(0);
    Dim& size = shape[attribute_axis(axis_, io.rank(0))];
    shape_of_rank(io, 1, 0);
    const Dim count = checked_size(io.ints(1)[0]);
    unify(size, word_count(count, word_bits(io.type(0))), "the given and the expected number of words");
    size = count;
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    auto* codes = io.output<uint8_t>(0);
    with_type<uint8_t, uint32_t>(io.input(0).type(), [&]<class Word>() {
      const Word* words = io.input<Word>(0);
      for_each_group(io, io.output(0), io.input(0), [&](const Group& group) {
        uint64_t number = 0;
        for_each_word(group, 8 * sizeof(Word), [&](int64_t word, int64_t shift, int64_t done) {
          number |= uint64_t{words[word]} >> shift << done;
        });
        number &= (uint64_t{1} << width_) - 1;
        if (number >= numbers_) fail(ErrorCode::InvalidArgument, "the group {} is not below {}", number, numbers_);
        for (int64_t i = 0; i < group.codes; ++i, number /= radix_)
          codes[group.first_code + i * group.stride] = static_cast<uint8_t>(number % radix_);
      });
    });
  }
};

}  // namespace

void add_bit_packing_ops(Registry& ops) {
  ops.add<Pack>("Pack", since(29));
  ops.add<Unpack>("Unpack", since(29)).inputs(2);
}

}  // namespace whimbrel
