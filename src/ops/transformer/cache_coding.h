#pragma once

#include "ops/transformer/heads.h"

namespace whimbrel {

// How a KvCache stores its keys or its values: as they are, as int8, or as two 4-bit numbers in a uint8.
class CacheCoding {
 public:
  // As they are.
  CacheCoding() = default;
  // `kind` names the attribute, and `scales` is the input.
  CacheCoding(Attributes& attributes, std::string_view kind, int scales);

  bool is_plain() const { return bits_ == 0; }
  ElementType type(ElementType plain) const {
    return bits_ == 8 ? ElementType::Int8 : bits_ == 4 ? ElementType::UInt8 : plain;
  }
  // The stored length of a row.
  Dim stored(Dim depth) const { return bits_ == 4 ? depth / 2 : depth; }
  void check(const Inference& io, int64_t heads, Dim depth) const;

  // Between a stored cache and dense float32 [batch, heads, length, depth].
  Tensor decode(const Call& io, const Tensor& cache) const;
  void encode(const Call& io, const Tensor& values, Tensor& cache) const;

 private:
  // Calls visit(index, scale) for each element of that shape.
  template <class Visit>
  void for_each_element(const Call& io, const Shape& shape, Visit visit) const;

  int64_t bits_ = 0;
  int scales_ = 0;
  bool per_channel_ = false;
};

}  // namespace whimbrel
