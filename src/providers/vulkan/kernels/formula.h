#pragma once

#include <array>

#include "cpu/activation/activation.h"
#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

// Element-wise functions of device tensors that broadcast with each other, in as few dispatches as will hold them.
// A term is a float or an int32, as its function says; bytes and bools are read as int32.
class Formula {
 public:
  struct Term {
    size_t index;
  };

  explicit Formula(Stream& stream) : stream_(stream) {}

  Term operator()(const Tensor& tensor);
  // The function is one of codes.inc. Its parameters, like constants, become part of the pipeline.
  Term operator()(int function, std::initializer_list<Term> operands, std::array<float, 3> parameters = {});
  Term constant(float value) { return (*this)(kConstant, {}, {value}); }
  Term activate(const cpu::Activation& activation, Term x);
  // x combined with a tensor, if that is present.
  Term maybe(int function, Term x, const Tensor& tensor) {
    return is_present(tensor) ? (*this)(function, {x, (*this)(tensor)}) : x;
  }

  // Its shape is that to which the tensors broadcast.
  Tensor evaluate(Term result, ElementType type = ElementType::Float32);

 private:
  struct Entry {
    // Of an input, or of a step that has been worked out.
    Tensor tensor;
    int function = kIdentity;
    detail::InlineVector<size_t> operands = {};
    std::array<float, 3> parameters = {};
  };

  std::optional<std::vector<size_t>> inputs_of(std::span<const size_t> steps) const;
  void dispatch(std::span<const size_t> steps, const std::vector<size_t>& inputs, ElementType type);

  Stream& stream_;
  std::vector<Entry> entries_;
};

}  // namespace whimbrel::vulkan
