#include "cpu/gemm/block.h"
#include "model/graph/constant.h"
#include "ops/recurrent/layer.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// The projections of one weight input: for each direction one, or two where a GRU's third gate stands apart.
template <class T>
using Pieces = std::vector<std::unique_ptr<const cpu::Projection<T>>>;

template <class T, class Kind>
Pieces<T> cut(const void* data, const Shape& shape, bool split, const Compute& compute) {
  Pieces<T> pieces;
  const auto add = [&](int64_t first, int64_t rows) {
    const void* start = static_cast<const char*>(data) + first * shape[2] * sizeof(T);
    if constexpr (std::is_same_v<Kind, cpu::PackedProjection>) {
      pieces.push_back(std::make_unique<Kind>(start, rows, shape[2], compute));
    } else {
      pieces.push_back(std::make_unique<Kind>(static_cast<const T*>(start), rows, shape[2]));
    }
  };
  const int64_t apart = split ? shape[1] / 3 : 0;
  for (int64_t direction = 0; direction < shape[0]; ++direction) {
    add(direction * shape[1], shape[1] - apart);
    if (split) add((direction + 1) * shape[1] - apart, apart);
  }
  return pieces;
}

class Recurrent final : public OperatorWithSpec<RecurrentLayer> {
 public:
  Recurrent(Attributes& attributes, cpu::CellKind kind) : OperatorWithSpec({attributes, kind}) {}

  void infer(Inference& io) const override {
    RecurrentLayer::infer_types(io);
    common_type(io, RecurrentLayer::kX, RecurrentLayer::kHiddenWeights);
    spec_.infer_shapes(io, io.shape(RecurrentLayer::kInputWeights), io.shape(RecurrentLayer::kHiddenWeights));
  }

  void prepare(Preparation& load) override {
    input_ = pack(load, RecurrentLayer::kInputWeights, false);
    hidden_ = pack(load, RecurrentLayer::kHiddenWeights, spec_.splits_hidden_weights());
  }

  void run(Call& io) const override {
    const Tensor& x = io.input(RecurrentLayer::kX);
    const Tensor& input = io.input(RecurrentLayer::kInputWeights);
    const Tensor& hidden = io.input(RecurrentLayer::kHiddenWeights);
    const bool split = spec_.splits_hidden_weights();
    if (x.type() == ElementType::Float64) {
      return recur(io, cut<double, cpu::PlainProjection<double>>(input.raw_data(), input.shape(), false, io.compute()),
                   cut<double, cpu::PlainProjection<double>>(hidden.raw_data(), hidden.shape(), split, io.compute()));
    }
    if (x.type() != ElementType::Float32) unsupported_type(x.type());
    Pieces<float> fed_input;
    Pieces<float> fed_hidden;
    if (!input_)
      fed_input = cut<float, cpu::PlainProjection<float>>(input.raw_data(), input.shape(), false, io.compute());
    if (!hidden_) {
      const bool reused = x.shape()[0] * x.shape()[1] > cpu::kUnpackedRowLimit;
      fed_hidden =
          (reused ? cut<float, cpu::PackedProjection>
                  : cut<float, cpu::PlainProjection<float>>)(hidden.raw_data(), hidden.shape(), split, io.compute());
    }
    recur(io, input_ ? *input_ : fed_input, hidden_ ? *hidden_ : fed_hidden);
  }

 private:
  std::shared_ptr<const Pieces<float>> pack(Preparation& load, int index, bool split) const {
    Constant* weights = load.constant(index);
    if (weights == nullptr || weights->type() != ElementType::Float32 || weights->shape().size() != 3 ||
        weights->shape()[0] != spec_.directions()) {
      return nullptr;
    }
    auto packed = weights->derived<Pieces<float>>(split ? "split recurrent" : "recurrent", [&] {
      return cut<float, cpu::PackedProjection>(weights->unaligned_data(), weights->shape(), split, load.compute());
    });
    load.release(index);
    return packed;
  }

  template <class T>
  void recur(Call& io, const Pieces<T>& input, const Pieces<T>& hidden) const {
    std::array<cpu::Projections<T>, 2> projections;
    const bool split = spec_.splits_hidden_weights();
    for (size_t i = 0; i < input.size(); ++i)
      projections[i] = {input[i].get(), hidden[split ? 2 * i : i].get(), split ? hidden[2 * i + 1].get() : nullptr};
    spec_.run(io, io.input(RecurrentLayer::kHiddenWeights).shape()[2], projections);
  }

  std::shared_ptr<const Pieces<float>> input_;
  std::shared_ptr<const Pieces<float>> hidden_;
};

}  // namespace

void add_recurrent_ops(Registry& ops) {
  ops.add<Recurrent>("RNN", since(1), cpu::CellKind::Rnn).inputs(3, 6);
  ops.add<Recurrent>("GRU", since(1), cpu::CellKind::Gru).inputs(3, 6);
  ops.add<Recurrent>("LSTM", since(1), cpu::CellKind::Lstm).inputs(3, 8);
}

}  // namespace whimbrel
