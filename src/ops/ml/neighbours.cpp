// com.microsoft's operators for scikit-learn's neighbours and feature hashing.
#include <algorithm>
#include <bit>
#include <cstring>

#include "cpu/elementwise/spans.h"
#include "cpu/plain/plain.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"
#include "ops/tensor/as_type.h"

namespace whimbrel {
namespace {

class PairwiseDistance final : public Operator {
 public:
  explicit PairwiseDistance(Attributes& attributes)
      : takes_root_(attributes.choice<int>("metric", {"sqeuclidean", "euclidean"}) != 0) {}

  void infer(Inference& io) const override {
    io.set_type(0, common_type(io, 0, 1));
    const Dims a = shape_of_rank(io, 0, 2);
    const Dims b = shape_of_rank(io, 1, 2);
    unify(a[1], b[1], "the numbers of features");
    io.set_shape(0, {a[0], b[0]});
  }

  // From the differences, since |a|^2 + |b|^2 - 2ab cancels for the very neighbours that are looked for.
  void run(Call& io) const override {
    const int64_t others = io.input(1).shape()[0];
    const int64_t depth = io.input(1).shape()[1];
    with_type<float, double>(io.input(0).type(), []<class T>() {});
    const Tensor a = as_type(io, io.input(0), ElementType::Float64);
    const Tensor b = as_type(io, io.input(1), ElementType::Float64);
    Tensor& out = io.output(0);
    // Rows go a block at a time, so that the doubles take little memory beside a large result.
    constexpr int64_t kBlockRows = 96;
    const Scratch<double> sums = io.compute().scratch<double>(std::min(kBlockRows, a.shape()[0]) * others);
    for (int64_t first = 0; first < a.shape()[0]; first += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, a.shape()[0] - first);
      Tensor block = Tensor::view(ElementType::Float64, {rows, others}, sums.data());
      cpu::plain_product({block.type(),
                          {a.data<double>() + first * depth, depth, 1},
                          {b.raw_data(), 1, depth},
                          sums.data(),
                          rows,
                          others,
                          depth,
                          /*sums_squared_differences=*/true},
                         io.compute());
      if (takes_root_) cpu::apply(cpu::UnaryKind::Sqrt, block, block, io.compute());
      char* target = static_cast<char*>(out.raw_data()) + first * others * element_size(out.type());
      cpu::convert(sums.data(), block.type(), target, out.type(), block.size(), io.compute());
    }
  }

 private:
  bool takes_root_;
};

// Austin Appleby's MurmurHash3, in its 32-bit form.
uint32_t murmur_hash(std::span<const std::byte> bytes, uint32_t hash) {
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[at], std::min<size_t>(4, bytes.size() - at));
    hash ^= std::rotl(word * 0xcc9e2d51U, 15) * 0x1b873593U;
    if (at + 4 <= bytes.size()) hash = std::rotl(hash, 13) * 5 + 0xe6546b64U;
  }
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85ebca6bU;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
  return hash ^ hash >> 16;
}

class MurmurHash final : public Operator {
 public:
  explicit MurmurHash(Attributes& attributes)
      : seed_(static_cast<uint32_t>(attributes.get<int64_t>("seed", 0))),
        is_unsigned_(attributes.get("positive", true)) {}

  void infer(Inference& io) const override {
    io.set_type(0, is_unsigned_ ? ElementType::UInt32 : ElementType::Int32);
    if (io.type(0) != ElementType::String && bit_width(io.type(0)) < 32) unsupported_type(io.type(0));
    io.set_shape(0, io.shape(0));
  }

  void run(Call& io) const override {
    const Tensor& in = io.input(0);
    auto* out = static_cast<uint32_t*>(io.output(0).raw_data());
    const size_t width = element_size(in.type());
    for (int64_t i = 0; i < in.size(); ++i) {
      io.compute().check_stop_at(i);
      out[i] = murmur_hash(in.type() == ElementType::String
                               ? std::as_bytes(std::span(in.data<std::string>()[i]))
                               : std::span(static_cast<const std::byte*>(in.raw_data()) + i * width, width),
                           seed_);
    }
  }

 private:
  uint32_t seed_;
  bool is_unsigned_;
};

}  // namespace

void add_neighbour_ops(Registry& ops) {
  ops.add<PairwiseDistance>("com.microsoft.CDist", since(1)).inputs(2);
  ops.add<MurmurHash>("com.microsoft.MurmurHash3", since(1));
}

}  // namespace whimbrel
