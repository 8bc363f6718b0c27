// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/vectorize.h"
#include "cpu/elementwise/spans.h"
#include "cpu/move/walk.h"
#include "ops/quant/parameters.h"
#include "ops/quant/specs.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

using enum ElementType;

// A multiple of 8, so that a chunk of any type starts at a whole byte.
constexpr int64_t kChunk = 1024;

bool is_float_or_half(ElementType type) { return type == Float32 || is_half(type); }

bool is_code(ElementType type) {
  if (is_integer(type)) return bit_width(type) <= 16;
  return is_floating(type) && bit_width(type) <= 8 && type != Float8E8M0;
}

void expect_that(bool valid, std::string_view what, ElementType type) {
  if (!valid) fail(ErrorCode::InvalidModel, "{} cannot have type {}", what, type);
}

void round_to(ElementType precision, float* values, int64_t count) {
  if (!is_half(precision)) return;
  uint16_t halves[kChunk];
  cpu::convert_serially(values, Float32, halves, precision, count);
  cpu::convert_serially(halves, precision, values, Float32, count);
}

// Some consecutive elements as floats, each with its scale and zero point.
struct Chunk {
  int64_t count;
  float values[kChunk];
  float scales[kChunk];
  float zeros[kChunk];
};

// Adds the zero points to the rounded values, and saturates. NaN becomes the lowest code.
void round_to_codes(Chunk& chunk, float lowest, float highest) {
  // Adding it rounds to an integer. What is too large for that saturates anyway.
  constexpr float kRounder = 12582912;
  const int64_t count = chunk.count;
  WHIMBREL_VECTORIZE
  for (int64_t i = 0; i < count; ++i) {
    const float code = chunk.values[i] + kRounder - kRounder + chunk.zeros[i];
    const float raised = code > lowest ? code : lowest;
    chunk.values[i] = raised < highest ? raised : highest;
  }
}

// Which scale and zero point an element has: one for all, one for each index along an axis, or one for each block.
class Granularity {
 public:
  explicit Granularity(const QuantizeSpec& spec) : axis_(spec.axis), block_(spec.block_size) {
    if (block_ < 0) fail(ErrorCode::InvalidModel, "attribute 'block_size' is {}, but must not be negative", block_);
  }

  void check(const Inference& io) const {
    const Dims scale = io.shape(1);
    if (io.has_input(2) && !may_equal(io.shape(2), scale) && !(may_be_single(scale) && may_be_single(io.shape(2))))
      fail(ErrorCode::InvalidModel, "the zero point has shape {}, but the scale has shape {}", io.shape(2), scale);
    if (may_be_single(scale)) return;
    Dims wanted = io.shape(0);
    Dim& length = wanted[attribute_axis(axis_, io.rank(0))];
    if (block_ > 0) length = length.is_number() ? Dim(blocks(length.number())) : Dim::unknown();
    if (block_ == 0) wanted = Dims(1, Dim(length));
    expect_single_or(io, 1, wanted, wanted, "the scale");
  }

  // Calls work(first, count, format) for each stretch of one scale, if the vector kernels can take them. Says whether.
  bool for_long_lines(const Call& io, ElementType values, ElementType codes,
                      FunctionRef<void(int64_t, int64_t, cpu::CodeFormat)> work) const {
    if (values != Float32 || !is_byte(codes) || block_ > 0 || io.input(1).size() == 1) return false;
    const AxisSplit split = split_at(io.input(0).shape(), attribute_axis(axis_, io.input(0).rank()));
    if (split.inner < 32) return false;
    const Tensor scales = as_type(io, io.input(1), Float32);
    const Tensor zeros = io.has_input(2) ? as_type(io, io.input(2), Int32) : Tensor();
    io.compute().parallel_ranges(
        split.outer * split.length, cpu::rows_per_grain(split.inner), [&](int64_t line, int64_t end, int) {
          for (; line < end; ++line) {
            const int64_t index = line % split.length;
            work(line * split.inner, split.inner,
                 {scales.data<float>()[index], io.has_input(2) ? zeros.data<int32_t>()[index] : 0, codes == Int8});
          }
        });
    return true;
  }

  // The general path: `work` turns a chunk's values into those that convert to the output's type.
  void transform(Call& io, cpu::Rounding rounding, FunctionRef<void(Chunk&)> work) const {
    const Tensor& in = io.input(0);
    Tensor& out = io.output(0);
    const Tensor scale_tensor = as_type(io, io.input(1), Float32);
    const Tensor zero_tensor = io.has_input(2) ? as_type(io, io.input(2), Float32) : Tensor();
    const auto* scales = scale_tensor.data<float>();
    const float* zeros = io.has_input(2) ? zero_tensor.data<float>() : nullptr;
    const bool single = scale_tensor.size() == 1;
    const bool blocked = !single && block_ > 0;
    const AxisSplit split =
        single ? AxisSplit{1, 1, in.size()} : split_at(in.shape(), attribute_axis(axis_, in.rank()));
    const Compute serial = io.compute().serial();
    io.compute().parallel_ranges(in.size(), 8 * kChunk, [&](int64_t begin, int64_t end, int) {
      // The scale that the whole chunk has, which the next may have too.
      int64_t common_index = -1;
      for (Chunk chunk; begin < end; begin += kChunk) {
        chunk.count = std::min(kChunk, end - begin);
        for (int64_t i = 0; i < chunk.count;) {
          const Stretch stretch = stretch_at(begin + i, split, blocked);
          const int64_t count = std::min(stretch.length, chunk.count - i);
          const int64_t previous = std::exchange(common_index, count == kChunk && !stretch.varies ? stretch.index : -1);
          if (common_index >= 0 && common_index == previous) break;
          const auto fill = [&](const float* from, float* to) {
            if (stretch.varies) return static_cast<void>(std::copy_n(from + stretch.index, count, to + i));
            const float value = from[stretch.index];
            WHIMBREL_VECTORIZE
            for (int64_t j = 0; j < count; ++j) to[i + j] = value;
          };
          fill(scales, chunk.scales);
          zeros != nullptr ? fill(zeros, chunk.zeros) : static_cast<void>(std::fill_n(chunk.zeros + i, count, 0.0F));
          i += count;
        }
        cpu::convert(static_cast<const char*>(in.raw_data()) + begin * bit_width(in.type()) / 8, in.type(),
                     chunk.values, Float32, chunk.count, serial);
        work(chunk);
        cpu::convert(chunk.values, Float32, static_cast<char*>(out.raw_data()) + begin * bit_width(out.type()) / 8,
                     out.type(), chunk.count, serial, rounding);
      }
    });
  }

 private:
  // Consecutive elements that have one scale, or consecutive scales.
  struct Stretch {
    int64_t index;
    int64_t length;
    bool varies;
  };

  Stretch stretch_at(int64_t element, AxisSplit split, bool blocked) const {
    const int64_t line = element / split.inner;
    const int64_t inner = element % split.inner;
    const int64_t position = line % split.length;
    if (!blocked) return {position, split.inner == 1 ? split.length - position : split.inner - inner, split.inner == 1};
    const int64_t index = (line / split.length * blocks(split.length) + position / block_) * split.inner + inner;
    if (split.inner > 1) return {index, split.inner - inner, true};
    return {index, std::min(block_ - position % block_, split.length - position), false};
  }

  int64_t blocks(int64_t length) const { return length / block_ + (length % block_ != 0 ? 1 : 0); }

  int64_t axis_;
  int64_t block_;
};

// The format for the vector kernels, if they can take the node.
std::optional<cpu::CodeFormat> simple_format(const Call& io, ElementType values, ElementType codes) {
  if (values != Float32 || !is_byte(codes) || io.input(1).size() != 1) return std::nullopt;
  return cpu::CodeFormat{scalar_of<float>(io.input(1), "the scale"),
                         io.has_input(2) ? scalar_of<int32_t>(io.input(2), "the zero point") : 0, codes == Int8};
}

ElementType optional_type(Attributes& attributes, const char* name) {
  return attributes.get<int64_t>(name, 0) == 0 ? Undefined : attributes.require<ElementType>(name);
}

QuantizeSpec read_quantize_spec(Attributes& attributes) {
  return {attributes.get<int64_t>("axis", 1), attributes.get<int64_t>("block_size", 0)};
}

class Quantize final : public OperatorWithSpec<QuantizeSpec> {
 public:
  explicit Quantize(Attributes& attributes)
      : OperatorWithSpec(read_quantize_spec(attributes)),
        granularity_(spec_),
        rounding_{attributes.get("saturate", true)},
        type_(optional_type(attributes, "output_dtype")) {
    spec_.precision = optional_type(attributes, "precision");
  }

  void infer(Inference& io) const override {
    const ElementType type = type_ != Undefined ? type_ : io.has_input(2) ? io.type(2) : UInt8;
    io.set_type(0, type);
    expect_that(is_code(type), "the zero point and the output", type);
    expect_type(io, 2, type, "the zero point");
    expect_that(is_float_or_half(io.type(0)) || io.type(0) == Int32, "the input", io.type(0));
    expect_that(is_float_or_half(io.type(1)) || io.type(1) == Int32 || io.type(1) == Float8E8M0, "the scale",
                io.type(1));
    io.set_shape(0, io.shape(0));
    granularity_.check(io);
  }

  void run(Call& io) const override {
    const ElementType type = io.output_type(0);
    const ElementType precision = spec_.precision != Undefined ? spec_.precision : io.input(1).type();
    if (const auto format = simple_format(io, io.input(0).type(), type); format && !is_half(precision))
      return quantize_tensor(io.input(0), io.output(0), *format, io.compute());
    const auto quantize_line = [in = io.input(0).raw_data(), out = io.output(0).raw_data()](
                                   int64_t first, int64_t count, cpu::CodeFormat format) {
      cpu::quantize(static_cast<const float*>(in) + first, static_cast<char*>(out) + first, count, format);
    };
    if (!is_half(precision) && granularity_.for_long_lines(io, io.input(0).type(), type, quantize_line)) return;
    const bool is_signed = type == Int2 || type == Int4 || type == Int8 || type == Int16;
    const auto codes = static_cast<float>(1 << bit_width(type));
    const float lowest = is_signed ? -codes / 2 : 0;
    const bool integers = is_integer(type);
    granularity_.transform(io, rounding_, [&](Chunk& chunk) {
      round_to(precision, chunk.values, chunk.count);
      round_to(precision, chunk.scales, chunk.count);
      cpu::binary_span(cpu::BinaryOp::Div, Float32)(chunk.values, chunk.scales, chunk.values, chunk.count);
      round_to(precision, chunk.values, chunk.count);
      if (integers) return round_to_codes(chunk, lowest, lowest + codes - 1);
      // The 8-bit floats have no zero point but 0.
      if (bit_width(type) < 8 && io.has_input(2))
        cpu::binary_span(cpu::BinaryOp::Add, Float32)(chunk.values, chunk.zeros, chunk.values, chunk.count);
    });
  }

 private:
  Granularity granularity_;
  cpu::Rounding rounding_;
  ElementType type_;
};

class Dequantize final : public OperatorWithSpec<QuantizeSpec> {
 public:
  explicit Dequantize(Attributes& attributes)
      : OperatorWithSpec(read_quantize_spec(attributes)),
        granularity_(spec_),
        type_(optional_type(attributes, "output_dtype")) {}

  void infer(Inference& io) const override {
    const ElementType type = type_ != Undefined ? type_ : io.type(1);
    io.set_type(0, type);
    expect_that(is_float_or_half(io.type(1)) || io.type(1) == Float8E8M0, "the scale", io.type(1));
    expect_that(is_float_or_half(type), "the output", type);
    expect_that(is_code(io.type(0)) || io.type(0) == Int32, "the input", io.type(0));
    expect_type(io, 2, io.type(0), "the zero point");
    io.set_shape(0, io.shape(0));
    granularity_.check(io);
  }

  void run(Call& io) const override {
    if (const auto format = simple_format(io, io.output_type(0), io.input(0).type()))
      return dequantize_tensor(io.input(0), io.output(0), *format, io.compute());
    const auto dequantize_line = [in = io.input(0).raw_data(), out = io.output(0).raw_data()](
                                     int64_t first, int64_t count, cpu::CodeFormat format) {
      cpu::dequantize(static_cast<const char*>(in) + first, static_cast<float*>(out) + first, count, format);
    };
    if (granularity_.for_long_lines(io, io.output_type(0), io.input(0).type(), dequantize_line)) return;
    granularity_.transform(io, {}, [](Chunk& chunk) {
      cpu::binary_span(cpu::BinaryOp::Sub, Float32)(chunk.values, chunk.zeros, chunk.values, chunk.count);
      cpu::binary_span(cpu::BinaryOp::Mul, Float32)(chunk.values, chunk.scales, chunk.values, chunk.count);
    });
  }

 private:
  Granularity granularity_;
  ElementType type_;
};

// The outputs are the codes, the scale and the zero point, or only the last two. The private forms may have a scale
// and a zero point for each row.
class DynamicQuantize final : public OperatorWithSpec<DynamicQuantizeSpec> {
 public:
  DynamicQuantize(Attributes& attributes, bool is_private, bool has_codes)
      : OperatorWithSpec({is_private && attributes.get("per_row", false), has_codes ? 1 : 0}) {}

  void infer(Inference& io) const override {
    for (int i = 0; i < io.outputs(); ++i) io.set_type(i, i == spec_.scale_output ? Float32 : UInt8);
    expect_type(io, 0, Float32, "the input");
    Dims shape = spec_.per_row ? io.shape(0) : Dims();
    if (!shape.empty()) shape.back() = 1;
    io.set_shape(spec_.scale_output, shape);
    io.set_shape(spec_.scale_output + 1, shape);
    if (spec_.scale_output > 0) io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    const int64_t rows = element_count(spec_.per_row ? io.output_shape(spec_.scale_output) : Shape());
    const int64_t length = in.size() / rows;
    const bool has_codes = spec_.scale_output > 0 && io.has_output(0);
    uint8_t* codes = has_codes ? io.output<uint8_t>(0) : nullptr;
    float* scales = io.has_output(spec_.scale_output) ? io.output<float>(spec_.scale_output) : nullptr;
    uint8_t* zeros = io.has_output(spec_.scale_output + 1) ? io.output<uint8_t>(spec_.scale_output + 1) : nullptr;
    const auto record = [&](int64_t row, cpu::CodeFormat format) {
      if (scales != nullptr) scales[row] = format.scale;
      if (zeros != nullptr) zeros[row] = static_cast<uint8_t>(format.zero);
    };
    if (rows == 1) {
      const cpu::CodeFormat format = dynamic_format(in.data<float>(), length, io.compute());
      if (has_codes) quantize_tensor(in, io.output(0), format, io.compute());
      return record(0, format);
    }
    io.compute().parallel_ranges(rows, cpu::kStreamGrain / (length + 1) + 1, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        const float* values = in.data<float>() + row * length;
        const cpu::CodeFormat format = cpu::format_of_range(cpu::find_range(values, length));
        if (has_codes) cpu::quantize(values, codes + row * length, length, format);
        record(row, format);
      }
    });
  }
};

}  // namespace

void add_quantize_ops(Registry& ops) {
  for (const std::string domain : {"", "com.microsoft."}) {
    ops.add<Quantize>(domain + "QuantizeLinear", since(domain.empty() ? 10 : 1)).inputs(2, 3).keeps_half();
    ops.add<Dequantize>(domain + "DequantizeLinear", since(domain.empty() ? 10 : 1)).inputs(2, 3).keeps_half();
  }
  ops.add<DynamicQuantize>("DynamicQuantizeLinear", since(11), false, true);
  ops.add<DynamicQuantize>("whimbrel.DynamicQuantize", since(1), true, true);
  ops.add<DynamicQuantize>("whimbrel.QuantizationRange", since(1), true, false);
}

}  // namespace whimbrel
