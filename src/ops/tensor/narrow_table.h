#pragma once

#include <memory>
#include <vector>

#include "base/memory/buffer.h"
#include "ops/operator.h"

namespace whimbrel {

// A large constant table of floats, such as embeddings, in fewer bytes: 16 bits where that is exact, or for the
// precision Int8 codes with a scale for each row.
class NarrowTable {
 public:
  // Packs and releases that input. Null if it stays as it is.
  static std::shared_ptr<const NarrowTable> make(Preparation& load, int index);

  void read_row(int64_t row, float* out) const;

 private:
  // False if the type does not suit some value.
  bool fill(const Constant& table, ElementType type, const Compute& compute);

  ElementType type_ = ElementType::Undefined;
  int64_t width_ = 0;
  Buffer elements_;
  std::vector<float> scales_;
};

}  // namespace whimbrel
