#include "ops/math/unary_operator.h"

#include <algorithm>

#include "cpu/convert/number_types.h"
#include "cpu/move/walk.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

// Calls function(in, out, count) on the tensor's elements as doubles, a chunk at a time.
void apply_to_doubles(const Tensor& in, Tensor& out, const Compute& compute,
                      FunctionRef<void(const double*, double*, int64_t)> function) {
  constexpr int64_t kChunk = 512;
  const size_t size = element_size(in.type());
  compute.parallel_ranges(in.size(), 8 * kChunk, [&](int64_t begin, int64_t end, int) {
    if (in.type() == ElementType::Float64)
      return function(in.data<double>() + begin, out.data<double>() + begin, end - begin);
    for (double values[kChunk]; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      const char* from = static_cast<const char*>(in.raw_data()) + begin * size;
      cpu::convert_serially(from, in.type(), values, ElementType::Float64, count);
      function(values, values, count);
      char* to = static_cast<char*>(out.raw_data()) + begin * size;
      cpu::convert_serially(values, ElementType::Float64, to, out.type(), count);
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
  if (is_integer(type) && spec_.on_integers)
    return cpu::apply(cpu::integer_span(*spec_.on_integers, type), in, out, io.compute());
  const auto* activation = std::get_if<cpu::Activation>(&spec_.kernel);
  const auto* unary = std::get_if<cpu::Unary>(&spec_.kernel);
  const cpu::UnarySpan span = unary != nullptr ? cpu::double_span(unary->kind) : nullptr;
  if (activation == nullptr && span == nullptr && spec_.formula == nullptr) unsupported_type(type);
  if (activation == nullptr && span == nullptr) io.mark_generic();
  apply_to_doubles(in, out, io.compute(), [&](const double* from, double* to, int64_t count) {
    if (activation != nullptr) return cpu::activate(*activation, from, to, count);
    if (span != nullptr) return span(from, to, count);
    std::transform(from, from + count, to, [&](double x) { return spec_.formula(x, spec_.alpha, spec_.beta); });
  });
}

}  // namespace whimbrel
