#include <algorithm>

#include "cpu/convert/packed.h"
#include "cpu/gemm/block.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using enum ElementType;

// uint8 data and zero points hold narrower codes along their last axis. An index out of range gives zeros.
class GatherBlockQuantized final : public Operator {
 public:
  enum Input { kData, kIndices, kScales, kZeros };

  explicit GatherBlockQuantized(Attributes& attributes)
      : gather_axis_(attributes.get<int64_t>("gather_axis", 0)),
        quantize_axis_(attributes.get<int64_t>("quantize_axis", 1)),
        block_(attributes.get<int64_t>("block_size", 128)),
        bits_(attributes.get<int64_t>("bits", 4)) {
    if (block_ < 0 || block_ > INT32_MAX) fail(ErrorCode::InvalidModel, "attribute 'block_size' is {}", block_);
    if (bits_ != 2 && bits_ != 4 && bits_ != 8)
      fail(ErrorCode::InvalidModel, "attribute 'bits' is {}, but must be 2, 4 or 8", bits_);
    if (block_ == 0) block_ = INT32_MAX;
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(kScales));
    const ElementType type = io.type(kData);
    if (type != UInt8 && type != Int4 && type != UInt4 && !(is_floating(type) && bit_width(type) <= 8))
      fail(ErrorCode::InvalidModel, "the data cannot have type {}", type);
    if (io.type(kIndices) != Int32) expect_type(io, kIndices, Int64, "the tensor of indices");
    expect_floats(io, kScales, "the scale");
    expect_type(io, kZeros, type, "the zero point");

    const Dims data = code_shape(shape_of_rank(io, kData, 1, INT32_MAX), type);
    Dims wanted = data;
    Dim& blocks = wanted[attribute_axis(quantize_axis_, io.rank(kData))];
    blocks = (blocks + (block_ - 1)) / block_;
    expect_single_or(io, kScales, wanted, wanted, "the scale");
    wanted.back() = (wanted.back() + (in_element(type) - 1)) / in_element(type);
    if (io.has_input(kZeros) && !may_equal(io.shape(kZeros), wanted))
      fail(ErrorCode::InvalidModel, "the zero point has shape {}, but must have shape {}", io.shape(kZeros), wanted);

    const int axis = attribute_axis(gather_axis_, io.rank(kData));
    const Dims indices = io.shape(kIndices);
    Dims shape(data.begin(), data.begin() + axis);
    shape.append(indices.begin(), indices.end());
    shape.append(data.begin() + axis + 1, data.end());
    io.set_shape(0, shape);
  }

  void run(Call& io) const override {
    const Tensor& data = io.input(kData);
    const Shape shape = code_shape(data.shape(), data.type());
    const int bits = bit_width(data.type()) / static_cast<int>(in_element(data.type()));
    const int block_axis = attribute_axis(quantize_axis_, data.rank());
    const AxisSplit gathered = split_at(shape, attribute_axis(gather_axis_, data.rank()));
    const AxisSplit blocked = split_at(shape, block_axis);
    const int64_t blocks = divide_up(blocked.length, block_);
    const int64_t last_size = block_axis == data.rank() - 1 ? blocks : shape.back();
    const int64_t zero_row = round_up(last_size, in_element(data.type()));
    const std::array<float, 256> values = code_values(data.type(), bits);
    const auto default_zero = static_cast<float>(data.type() == UInt8 ? 1 << (bits - 1) : 0);
    const void* zeros = io.has_input(kZeros) ? io.input(kZeros).raw_data() : nullptr;
    const std::span scales = io.input(kScales).values<float>();
    const Tensor indices = as_type(io, io.input(kIndices), Int64);
    auto* out = io.output<float>(0);

    const auto copy_slice = [&](int64_t source, float* target) {
      for (const int64_t end = source + gathered.inner; source < end;) {
        const int64_t line = source / blocked.inner;
        const int64_t position = line % blocked.length;
        const int64_t at =
            (line / blocked.length * blocks + position / block_) * blocked.inner + source % blocked.inner;
        const float scale = scales[scales.size() == 1 ? 0 : at];
        const float zero = zeros == nullptr
                               ? default_zero
                               : values[cpu::read_packed(zeros, at / last_size * zero_row + at % last_size, bits)];
        const int64_t same = blocked.inner > 1 ? 1 : std::min(block_ - position % block_, blocked.length - position);
        for (const int64_t stop = std::min(end, source + same); source < stop; ++source)
          *target++ = (values[cpu::read_packed(data.raw_data(), source, bits)] - zero) * scale;
      }
    };
    io.compute().parallel_ranges(gathered.outer * indices.size(), 4096 / gathered.inner + 1,
                                 [&](int64_t slice, int64_t end, int) {
                                   for (; slice < end; ++slice) {
                                     int64_t index = indices.data<int64_t>()[slice % indices.size()];
                                     if (index < 0) index += gathered.length;
                                     if (index >= 0 && index < gathered.length) {
                                       copy_slice((slice / indices.size() * gathered.length + index) * gathered.inner,
                                                  out + slice * gathered.inner);
                                     } else {
                                       std::fill_n(out + slice * gathered.inner, gathered.inner, 0.0F);
                                     }
                                   }
                                 });
  }

 private:
  int64_t in_element(ElementType type) const { return type == UInt8 ? 8 / bits_ : 1; }

  template <class Sizes>
  Sizes code_shape(Sizes shape, ElementType type) const {
    shape.back() = shape.back() * in_element(type);
    return shape;
  }

  static std::array<float, 256> code_values(ElementType type, int bits) {
    std::array<float, 256> values{};
    for (int code = 0; code < 1 << bits; ++code) {
      const auto byte = static_cast<uint8_t>(code);
      cpu::convert_serially(&byte, type, &values[code], Float32, 1);
    }
    return values;
  }

  int64_t gather_axis_;
  int64_t quantize_axis_;
  int64_t block_;
  int64_t bits_;
};

}  // namespace

void add_gather_blocks_ops(Registry& ops) {
  ops.add<GatherBlockQuantized>("com.microsoft.GatherBlockQuantized", since(1)).inputs(3, 4);
}

}  // namespace whimbrel
