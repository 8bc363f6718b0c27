#include "ops/math/unary_operator.h"

#include <algorithm>

#include "cpu/convert/number_types.h"
#include "cpu/move/walk.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Applies a function of Wide to a tensor of any type, a chunk at a time.
template <class Wide, class Function>
void apply_widened(const Tensor& in, Tensor& out, const Compute& compute, const Function& function) {
  constexpr int64_t kChunk = 256;
  const size_t size = element_size(in.type());
  compute.parallel_ranges(in.size(), 4 * kChunk, [&](int64_t begin, int64_t end, int) {
    for (Wide values[kChunk]; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      const char* from = static_cast<const char*>(in.raw_data()) + begin * size;
      cpu::convert_serially(from, in.type(), values, kElementType<Wide>, count);
      std::transform(values, values + count, values, function);
      char* to = static_cast<char*>(out.raw_data()) + begin * size;
      cpu::convert_serially(values, kElementType<Wide>, to, out.type(), count);
    }
  });
}

}  // namespace

void UnaryOperator::infer(Inference& io) const { infer_like_input(io); }

void UnaryOperator::run(Call& io) const {
  const Tensor& in = io.input(0);
  Tensor& out = io.output(0);
  const ElementType type = in.type();
  if (type == ElementType::Float32) {
    if (const auto* kernel = std::get_if<cpu::Unary>(&spec_.kernel)) {
      return cpu::apply(*kernel, in.data<float>(), out.data<float>(), in.size(), io.compute());
    }
    if (const auto* kernel = std::get_if<cpu::Activation>(&spec_.kernel)) {
      return cpu::apply(*kernel, in.data<float>(), out.data<float>(), in.size(), io.compute());
    }
  }
  if (!cpu::with_number_type(type, []<class>() {})) unsupported_type(type);
  if (is_integer(type) && spec_.on_integers != nullptr) {
    const bool is_signed = type != ElementType::UInt64;  // The narrower ones are never negative as int64.
    return apply_widened<int64_t>(in, out, io.compute(), [&](int64_t x) { return spec_.on_integers(x, is_signed); });
  }
  if (const auto* known = std::get_if<cpu::Activation>(&spec_.kernel)) {
    return apply_widened<double>(in, out, io.compute(),
                                 [&](double x) { return cpu::activate(known->kind, x, known->alpha, known->beta); });
  }
  if (spec_.formula == nullptr) unsupported_type(type);
  apply_widened<double>(in, out, io.compute(), [&](double x) { return spec_.formula(x, spec_.alpha, spec_.beta); });
}

}  // namespace whimbrel
