#include <algorithm>

#include "cpu/gguf/gguf.h"
#include "ops/quant/parameters.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

const cpu::BlockFormat& format_named(const std::string& name) {
  for (const cpu::BlockFormat& format : cpu::gguf_formats()) {
    if (name == "gguf:" + std::string(format.name)) return format;
  }
  fail(ErrorCode::InvalidModel, "attribute 'format' is '{}', which names no format", name);
}

class DequantizePacked final : public Operator {
 public:
  explicit DequantizePacked(Attributes& attributes)
      : format_(format_named(attributes.require<std::string>("format"))),
        type_(attributes.get("output_dtype", ElementType::Float32)) {
    const auto sizes = attributes.require<Ints>("shape");
    shape_ = Shape(sizes.begin(), sizes.end());
    if (sizes.empty() || *std::min_element(sizes.begin(), sizes.end()) < 0 || sizes.back() % format_.elements != 0)
      fail(ErrorCode::InvalidModel, "the shape {} does not end in whole blocks of {}", shape_, format_.elements);
    if (!is_floating(type_) || bit_width(type_) < 16) fail(ErrorCode::InvalidModel, "the output cannot be {}", type_);
  }

  void infer(Inference& io) const override {
    io.set_type(0, type_);
    io.set_shape(0, to_dims(shape_));
    expect_type(io, 0, ElementType::UInt8, "the input");
    unify(shape_of_rank(io, 0, 1)[0], product(to_dims(shape_)) / format_.elements * format_.bytes,
          "the input's length and the bytes that the shape needs");
  }

  void run(Call& io) const override {
    const auto* in = io.input<uint8_t>(0);
    auto* out = static_cast<char*>(io.output(0).raw_data());
    io.compute().parallel_ranges(io.input(0).size() / format_.bytes, 64, [&](int64_t block, int64_t end, int) {
      for (float values[256]; block < end; ++block) {
        for (int i = 0; i < format_.elements; ++i) values[i] = format_.decode(in + block * format_.bytes, i);
        cpu::convert_serially(values, ElementType::Float32, out + storage_bytes(type_, block * format_.elements), type_,
                              format_.elements);
      }
    });
  }

 private:
  const cpu::BlockFormat& format_;
  ElementType type_;
  Shape shape_;
};

}  // namespace

void add_dequantize_packed_ops(Registry& ops) { ops.add<DequantizePacked>("DequantizePacked", since(29)); }

}  // namespace whimbrel
