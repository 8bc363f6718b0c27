#include "ops/tensor/narrow_table.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/rounding.h"
#include "cpu/convert/convert.h"
#include "cpu/int8/codes.h"
#include "model/graph/constant.h"

namespace whimbrel {
namespace {

// Smaller tables, such as those of positions and of token types, would save little.
constexpr int64_t kLeastRows = 1024;
constexpr int64_t kLeastWidth = 32;

// The table is read in pieces, so that the floats never exist in whole. They grow to this, from a first one that is
// enough to refuse most tables.
constexpr int64_t kMostPieceFloats = 1 << 20;
constexpr int64_t kFirstPieceRows = 4;

}  // namespace

std::shared_ptr<const NarrowTable> NarrowTable::make(Preparation& load, int index) {
  Constant* floats = load.constant(index);
  if (floats == nullptr || floats->type() != ElementType::Float32 || floats->shape().size() != 2 ||
      floats->shape()[0] < kLeastRows || floats->shape()[1] < kLeastWidth)
    return nullptr;
  const bool quantizes = load.precision() == Precision::Int8;
  auto table = floats->derived<NarrowTable>(quantizes ? "quantized table" : "exact table", [&] {
    NarrowTable made;
    if (quantizes && made.fill(*floats, ElementType::Int8, load.compute())) return made;
    for (const ElementType type : {ElementType::BFloat16, ElementType::Float16}) {
      if (!floats->stays_mapped() && made.fill(*floats, type, load.compute())) return made;
    }
    return NarrowTable();
  });
  const bool is_narrow = table->type_ != ElementType::Undefined;
  load.report_precision(table->type_ == ElementType::Int8 ? Precision::Int8 : Precision::Float32,
                        is_narrow ? table->type_ : ElementType::Float32);
  if (is_narrow) load.release(index);
  return is_narrow ? table : nullptr;
}

bool NarrowTable::fill(const Constant& table, ElementType type, const Compute& compute) {
  const int64_t rows = table.shape()[0];
  type_ = type;
  width_ = table.shape()[1];
  elements_ = Buffer(storage_bytes(type, table.size()));
  scales_.resize(type == ElementType::Int8 ? rows : 0);
  std::atomic<bool> suits = true;
  for (int64_t first = 0, count = 0; first < rows && suits; first += count) {
    count = std::min({rows - first, first + kFirstPieceRows, divide_up(kMostPieceFloats, width_)});
    const auto* piece =
        static_cast<const char*>(table.unaligned_part(first * width_ * sizeof(float), count * width_ * sizeof(float)));
    compute.parallel_ranges(count, divide_up(1 << 16, width_), [&](int64_t begin, int64_t end, int /*worker*/) {
      std::vector<float> values(width_);
      for (int64_t row = first + begin; row < first + end; ++row) {
        std::memcpy(values.data(), piece + (row - first) * width_ * sizeof(float), width_ * sizeof(float));
        if (type == ElementType::Int8) {
          scales_[row] = cpu::quantize_symmetrically(values.data(), elements_.data() + row * width_, width_);
          if (std::isnan(scales_[row])) suits = false;
        } else if (!cpu::narrow_exactly(values.data(), elements_.data<uint16_t>() + row * width_, type, width_)) {
          suits = false;
        }
      }
    });
  }
  return suits;
}

void NarrowTable::read_row(int64_t row, float* out) const {
  if (type_ == ElementType::Int8)
    return cpu::dequantize(elements_.data() + row * width_, out, width_, {.scale = scales_[row], .is_signed = true});
  cpu::convert_serially(elements_.data<uint16_t>() + row * width_, type_, out, ElementType::Float32, width_);
}

}  // namespace whimbrel
