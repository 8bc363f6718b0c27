// LSTM and DynamicQuantizeLSTM: one projection of the whole input, and then a projection and a cell for each step.
#include "cpu/move/walk.h"
#include "ops/recurrent/layer.h"
#include "providers/vulkan/kernels/formula.h"
#include "providers/vulkan/kernels/movement.h"
#include "providers/vulkan/kernels/products.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;
using Input = RecurrentLayer::Input;

// Input positions of the scales and zero points of the input's weights. Those for the hidden state come next.
constexpr int kScales = 8;
constexpr int kZeros = 9;

class Lstm {
 public:
  Lstm(const Node& node, const RecurrentLayer& layer)
      : label_(node.label()),
        is_quantized_(node.op != "LSTM"),
        is_reversed_(layer.is_reversed()),
        is_batch_first_(layer.is_batch_first()),
        is_coupled_(layer.cell(0).input_forget),
        clip_(layer.cell(0).clip) {}

  void operator()(const Launch& launch) const {
    const Shape& x = launch.shape(Input::kX);
    const Sizes sizes{x[is_batch_first_ ? 1 : 0], x[is_batch_first_ ? 0 : 1], launch.shape(Input::kHiddenWeights)[0],
                      launch.shape(Input::kHiddenWeights)[is_quantized_ ? 1 : 2]};
    launch.io.count_flops(8 * sizes.directions * sizes.steps * sizes.batch * sizes.hidden * (x[2] + sizes.hidden));
    const Tensor lengths = checked_lengths(launch, sizes);
    const Tensor y = launch.io.has_output(0) ? launch.stream.allocate(Float32, launch.io.output_shape(0)) : Tensor();
    std::array<std::array<Tensor, 2>, 2> states;
    for (int64_t direction = 0; direction < sizes.directions; ++direction) {
      const Tensor hidden = states[0][direction] = initial_state(launch, sizes, Input::kInitialHidden, direction);
      const Tensor memory = states[1][direction] = initial_state(launch, sizes, Input::kInitialMemory, direction);
      recur(launch, sizes, direction, {hidden, memory, y}, lengths);
    }
    launch.set_output(y);
    for (const int i : {0, 1}) {
      if (launch.io.has_output(i + 1)) launch.set_output(stacked(launch.stream, sizes, states[i]), i + 1);
    }
  }

 private:
  struct Sizes {
    int64_t steps;
    int64_t batch;
    int64_t directions;
    int64_t hidden;
  };

  // The weights of one side and direction.
  struct Projection {
    Factor weights;
    Tensor scales;
    int64_t first;
    int64_t columns;
  };

  static Tensor checked_lengths(const Launch& launch, const Sizes& sizes) {
    if (!launch.io.has_input(Input::kLengths)) return {};
    for (const int32_t length : launch.io.input(Input::kLengths).values<int32_t>()) {
      if (length < 0 || length > sizes.steps)
        fail(ErrorCode::InvalidArgument, "sequence_lens holds {}, but must be from 0 to {}", length, sizes.steps);
    }
    return launch.stream.upload(launch.io.input(Input::kLengths));
  }

  // [batch, hidden], in memory that the steps may overwrite.
  Tensor initial_state(const Launch& launch, const Sizes& sizes, int index, int64_t direction) const {
    const Shape shape{sizes.batch, sizes.hidden};
    if (!launch.io.has_input(index) || sizes.steps == 0) return launch.stream.zeros(Float32, shape);
    const Shape steps = cpu::dense_strides(launch.shape(index));
    const Tensor given = extract(launch.stream, launch.input(index), shape, direction * steps[is_batch_first_ ? 1 : 0],
                                 {steps[is_batch_first_ ? 0 : 1], 1});
    Formula f(launch.stream);
    return f.evaluate(f(kIdentity, {f(given)}));
  }

  Tensor stacked(Stream& stream, const Sizes& sizes, const std::array<Tensor, 2>& states) const {
    if (sizes.directions == 1) return states[0];
    const Shape shape = is_batch_first_ ? Shape{sizes.batch, 1, sizes.hidden} : states[0].shape();
    Formula f(stream);
    const Tensor is_second = stream.weight(second_).reshaped(is_batch_first_ ? Shape{2, 1} : Shape{2, 1, 1});
    return f.evaluate(f(kSelect, {f(is_second), f(states[1].reshaped(shape)), f(states[0].reshaped(shape))}));
  }

  Projection projection(const Launch& launch, const Sizes& sizes, int side, int64_t direction) const {
    Tensor weights = launch.input(Input::kInputWeights + side);
    const auto share = [&](int index) {
      const Tensor list = launch.input(index + 2 * side);
      const int64_t count = list.size() / sizes.directions;
      return is_quantized_ ? extract(launch.stream, list, {count}, direction * count, {1}) : Tensor();
    };
    if (is_quantized_ && !launch.is_constant(Input::kInputWeights + side))
      weights = pack_codes(launch.stream, weights, weights.shape(), {}, {}).data;
    return {{weights, share(kZeros), launch.io.input(Input::kInputWeights + side).type() == Int8},
            share(kScales),
            direction * (weights.size() / sizes.directions),
            4 * sizes.hidden};
  }

  Tensor project(const Launch& launch, const Tensor& in, const Projection& by) const {
    Stream& stream = launch.stream;
    const int64_t rows = in.shape()[0];
    const int64_t depth = is_quantized_ ? (in.shape()[1] + 3) / 4 : in.shape()[1];
    auto [product, shape] = dense_product(
        {rows, depth}, is_quantized_ ? Shape{depth, by.columns} : Shape{by.columns, depth}, false, !is_quantized_);
    product.b.first = by.first;
    if (!is_quantized_) return multiply(launch, product, {in}, by.weights, shape);
    const auto [scale, zero] = find_code_format(stream, in, 1, label_);
    const Tensor sums =
        multiply(launch, product, pack_codes(stream, in, {rows, in.shape()[1], 1}, scale, zero), by.weights, shape);
    Formula f(stream);
    return f.evaluate(f(kMul, {f(kToFloat, {f(sums)}), f(kMul, {f(by.scales), f(scale)})}));
  }

  // `written` are the hidden state, the memory and the sequence.
  void recur(const Launch& launch, const Sizes& sizes, int64_t direction, const std::array<Tensor, 3>& written,
             const Tensor& lengths) const {
    const Tensor x = launch.input(Input::kX).reshaped({sizes.steps * sizes.batch, launch.shape(Input::kX)[2]});
    const Tensor projected = project(launch, x, projection(launch, sizes, 0, direction));
    const Projection of_hidden = projection(launch, sizes, 1, direction);
    const Tensor biases = launch.input(Input::kBias);
    const Tensor peepholes = launch.input(Input::kPeepholes);
    const int flags = is_present(biases) * kLstmBias | is_present(peepholes) * kLstmPeepholes |
                      is_present(lengths) * kLstmLengths | (is_reversed_ || direction == 1) * kLstmReverse |
                      is_coupled_ * kLstmCoupled | is_present(written[2]) * kLstmSequence;
    const int64_t count = sizes.batch * sizes.hidden;
    const int64_t both = sizes.directions * sizes.hidden;
    const Shape places = is_batch_first_ ? Shape{1, sizes.steps, direction * sizes.hidden, both, sizes.steps * both}
                                         : Shape{sizes.batch, 1, direction * count, sizes.batch * both, sizes.hidden};
    for (int64_t step = 0; step < sizes.steps; ++step) {
      const Tensor recurrent = project(launch, written[0], of_hidden);
      Push push{count, sizes.hidden, sizes.steps, step, direction, flags};
      launch.stream.dispatch_each(
          {"lstm"}, {written[0], written[1], written[2], projected, recurrent, biases, peepholes, lengths},
          push.add(places, places.size()).add_bits(bits_of(clip_)), count, 256);
    }
  }

  std::string label_;
  bool is_quantized_;
  bool is_reversed_;
  bool is_batch_first_;
  bool is_coupled_;
  float clip_;
  std::shared_ptr<const Weight> second_ = std::make_shared<const Weight>(Weight{Tensor::from<int32_t>({2}, {0, 1})});
};

std::optional<Kernel> lstm(const Node& node, const Operator& op) {
  using cpu::GateFunction;
  const auto& layer = spec_of<RecurrentLayer>(op);
  for (int direction = 0; direction < layer.directions(); ++direction) {
    const cpu::Cell& cell = layer.cell(direction);
    if (cell.f.kind != GateFunction::Sigmoid || cell.g.kind != GateFunction::Tanh || cell.h.kind != GateFunction::Tanh)
      return std::nullopt;
  }
  Kernel kernel{Lstm(node, layer), {Input::kLengths}};
  if (node.op == "LSTM") return for_floats(node, kernel);
  kernel.packed_inputs = {Input::kInputWeights, Input::kHiddenWeights};
  kernel.packing = "directions";
  kernel.pack = [](const Tensor& weights) { return pack_constant(weights, 1); };
  return for_floats(node, kernel);
}

}  // namespace

void add_lstm_kernels(KernelTable& table) { table["LSTM"] = table["com.microsoft.DynamicQuantizeLSTM"] = lstm; }

}  // namespace whimbrel::vulkan
