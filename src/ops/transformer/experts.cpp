// com.microsoft's MoE and QMoE. Each token goes through the few feed-forward layers that its router scores highest.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "cpu/activation/activation.h"
#include "cpu/blocks/block_product.h"
#include "cpu/convert/convert.h"
#include "cpu/convert/packed.h"
#include "cpu/gemm/block.h"
#include "cpu/gemm/gemm.h"
#include "ops/registry.h"
#include "ops/shape_rules.h"

namespace whimbrel {
namespace {

// One of the products of all experts.
struct Projection {
  std::vector<std::variant<cpu::PackedMatrix, cpu::BlockWeights>> experts;
  int64_t columns = 0;
};

// The inputs that make a projection. -1 is none.
struct ProjectionInputs {
  int weights;
  int bias;
  int scales = -1;
  int zeros = -1;
};

struct Assignment {
  int64_t token;
  float weight;
};

class MixtureOfExperts final : public Operator {
 public:
  MixtureOfExperts(Attributes& attributes, bool is_quantized)
      : is_quantized_(is_quantized),
        chosen_(attributes.get<int64_t>("k", 1)),
        function_(attributes.choice<Function>("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"})),
        normalizes_(attributes.get("normalize_routing_weights", false)),
        alpha_(attributes.get("activation_alpha", 1.0F)),
        beta_(attributes.get("activation_beta", 0.0F)),
        limit_(attributes.get("swiglu_limit", INFINITY)),
        is_interleaved_(attributes.get<int64_t>("swiglu_fusion", 0) != 2),
        up_(is_quantized ? ProjectionInputs{2, 4, 3, 11} : ProjectionInputs{2, 3}),
        down_(is_quantized ? ProjectionInputs{5, 7, 6, 12} : ProjectionInputs{4, 5}) {
    if (attributes.has_input(is_quantized ? 8 : 6) || attributes.get("use_sparse_mixer", false) ||
        attributes.get("swiglu_limit_after_activation", false))
      fail(ErrorCode::UnsupportedOperator, "fc3, use_sparse_mixer and swiglu_limit_after_activation are not supported");
    if (!is_quantized) return;
    const auto bits = attributes.get<int64_t>("expert_weight_bits", 4);
    bits_ = {attributes.get("fc1_expert_weight_bits", bits), attributes.get("fc2_expert_weight_bits", bits)};
    block_ = attributes.get<int64_t>("block_size", 0);
    may_round_ = attributes.get<int64_t>("accuracy_level", 0) == 4;
    attributes.ignore({"fc3_expert_weight_bits", "weights_prepacked"});
    const auto is_width = [](int64_t width) { return width == 2 || width == 4 || width == 8; };
    if (attributes.get<std::string>("quant_type", "int") != "int" || !std::ranges::all_of(bits_, is_width) ||
        block_ < 0 || block_ % 16 != 0 || block_ > INT32_MAX || attributes.get<int64_t>("weights_prepacked", 0) == 1)
      fail(ErrorCode::UnsupportedOperator,
           "only plain integers of 2, 4 or 8 bits, in blocks of a multiple of 16, are supported");
  }

  void infer(Inference& io) const override {
    io.set_type(0, io.type(0));
    const Dims tokens = shape_of_rank(io, 0, 2, 3);
    io.set_shape(0, tokens);
    const Dims router = shape_of_rank(io, 1, 2);
    unify(router[0], product(tokens.begin(), tokens.end() - 1), "the numbers of tokens and of the router's rows");
    if (io.has_input(kRouterWeights))
      unify(product(io.shape(kRouterWeights)), product(router), "the sizes of the router's two inputs");
    const Dims up = shape_of_rank(io, up_.weights, 3);
    const Dims down = shape_of_rank(io, down_.weights, 3);
    for (const Dim experts : {up[0], down[0]}) unify(experts, router[1], "the numbers of experts");
    for (const Dim width : {depth_of(up, 0), down[1]})
      unify(width, tokens.back(), "the widths of the tokens and the experts");
    unify(up[1], depth_of(down, 1) * (function_ == Function::SwiGlu ? 2 : 1), "the inner widths of the experts");
    for (const auto& [inputs, shape] : {std::pair{up_, up}, {down_, down}}) {
      if (io.has_input(inputs.bias))
        unify(product(io.shape(inputs.bias)), shape[0] * shape[1], "the numbers of biases and of columns");
    }
    if (chosen_ < 1 || chosen_ > router[1].number())
      fail(ErrorCode::InvalidModel, "k is {}, but there are {} experts", chosen_, router[1]);
  }

  void prepare(Preparation& load) override {
    for (const int side : {0, 1}) {
      const ProjectionInputs& inputs = side == 0 ? up_ : down_;
      Constant* weights = load.constant(inputs.weights);
      const auto tensor = [&](int index) {
        Constant* constant = index >= 0 ? load.constant(index) : nullptr;
        return constant != nullptr ? &constant->tensor() : nullptr;
      };
      if (weights == nullptr || (is_quantized_ && tensor(inputs.scales) == nullptr)) continue;
      packed_[side] = pack(side, weights->unaligned_data(), weights->type(), weights->shape(), tensor(inputs.scales),
                           tensor(inputs.zeros), load.compute());
      has_packed_zeros_[side] = tensor(inputs.zeros) != nullptr;
      load.release(inputs.weights);
    }
  }

  void run(Call& io) const override {
    const int64_t width = io.input(0).shape().back();
    const std::shared_ptr<const Projection> up = projection(io, 0);
    const std::shared_ptr<const Projection> down = projection(io, 1);
    const int64_t inner = up->columns / (function_ == Function::SwiGlu ? 2 : 1);
    auto* out = io.output<float>(0);
    std::fill_n(out, io.input(0).size(), 0.0F);
    const std::vector<std::vector<Assignment>> routes = route(io);
    for (int64_t expert = 0; expert < std::ssize(routes); ++expert) {
      const std::vector<Assignment>& own = routes[expert];
      const int64_t rows = std::ssize(own);
      if (rows == 0) continue;
      io.compute().check_stop();
      const Scratch<float> tokens = io.compute().scratch<float>(rows * width);
      const Scratch<float> sums = io.compute().scratch<float>(rows * up->columns);
      const Scratch<float> hidden = io.compute().scratch<float>(rows * inner);
      for (int64_t row = 0; row < rows; ++row)
        std::copy_n(io.input<float>(0) + own[row].token * width, width, &tokens[row * width]);
      multiply(io, *up, up_.bias, expert, tokens.span(), rows, sums.data());
      activate(sums.data(), hidden.data(), rows, inner);
      multiply(io, *down, down_.bias, expert, hidden.span(), rows, tokens.data());
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < width; ++i)
          out[own[row].token * width + i] += own[row].weight * tokens[row * width + i];
      }
      io.count_flops(2 * rows * width * (up->columns + inner));
    }
  }

 private:
  enum class Function { Relu, Gelu, Silu, Identity, SwiGlu };
  static constexpr int kRouterWeights = 14;

  template <class Size>
  Size depth_of(const detail::InlineVector<Size>& weights, int side) const {
    return weights[2] * (is_quantized_ ? 8 / bits_[side] : 1);
  }

  std::shared_ptr<const Projection> pack(int side, const void* data, ElementType type, const Shape& shape,
                                         const Tensor* scales, const Tensor* zeros, const Compute& compute) const {
    if (shape.size() != 3 || element_count(shape) == 0 ||
        type != (is_quantized_ ? ElementType::UInt8 : ElementType::Float32))
      fail(ErrorCode::InvalidModel, "the experts' weights cannot be {}{}", type, shape);
    const auto result = std::make_shared<Projection>(Projection{.columns = shape[1]});
    const int64_t depth = depth_of(shape, side);
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      const void* own = static_cast<const std::byte*>(data) + expert * shape[1] * shape[2] * element_size(type);
      if (is_quantized_) {
        result->experts.emplace_back(pack_codes(own, static_cast<int>(bits_[side]), expert, {shape[0], shape[1], depth},
                                                scales, zeros, compute));
      } else {
        result->experts.emplace_back(cpu::PackedMatrix({{own, 1, depth}, depth, shape[1]}, compute));
      }
    }
    return result;
  }

  // `shape` is [experts, columns, depth]. Without blocks, the zero points of neighbouring columns share a byte.
  cpu::BlockWeights pack_codes(const void* codes, int bits, int64_t expert, const Shape& shape, const Tensor* scales,
                               const Tensor* zeros, const Compute& compute) const {
    const int64_t block = block_ > 0 ? block_ : round_up(shape[2], 32);
    const int64_t blocks = divide_up(shape[2], block);
    const int64_t count = shape[1] * blocks;
    const int64_t zero_run = block_ > 0 ? blocks : count;
    const int64_t zero_bytes = divide_up(zero_run * bits, 8);
    if (scales == nullptr || !is_floating(scales->type()) || scales->size() != shape[0] * count ||
        (zeros != nullptr && zeros->size() != shape[0] * count / zero_run * zero_bytes))
      fail(ErrorCode::InvalidModel, "the scales or zero points do not fit weights of {} in blocks of {}", shape, block);
    Floats own_scales(count);
    cpu::convert_serially(
        static_cast<const std::byte*>(scales->raw_data()) + expert * count * element_size(scales->type()),
        scales->type(), own_scales.data(), ElementType::Float32, count);
    Floats own_zeros;
    for (int64_t i = expert * count; zeros != nullptr && i < (expert + 1) * count; ++i)
      own_zeros.push_back(
          static_cast<float>(cpu::read_packed(zeros->data<uint8_t>() + i / zero_run * zero_bytes, i % zero_run, bits)));
    return cpu::BlockWeights({.depth = shape[2],
                              .columns = shape[1],
                              .bits = bits,
                              .block = block,
                              .codes = codes,
                              .code_column_stride = shape[2],
                              .scales = own_scales.data(),
                              .zeros = zeros != nullptr ? own_zeros.data() : nullptr,
                              .zero = static_cast<float>(1 << (bits - 1)),
                              .scale_column_stride = blocks},
                             compute);
  }

  std::shared_ptr<const Projection> projection(const Call& io, int side) const {
    const ProjectionInputs& inputs = side == 0 ? up_ : down_;
    const auto tensor = [&](int index) { return index >= 0 && io.has_input(index) ? &io.input(index) : nullptr; };
    if (packed_[side] && has_packed_zeros_[side] != (tensor(inputs.zeros) != nullptr))
      fail(ErrorCode::UnsupportedOperator, "constant weights need constant zero points");
    const Tensor& weights = io.input(inputs.weights);
    return packed_[side] ? packed_[side]
                         : pack(side, weights.raw_data(), weights.type(), weights.shape(), tensor(inputs.scales),
                                tensor(inputs.zeros), io.compute());
  }

  // For each expert, its tokens.
  std::vector<std::vector<Assignment>> route(const Call& io) const {
    const int64_t experts = io.input(1).shape()[1];
    std::vector<std::vector<Assignment>> routes(experts);
    Ints order(experts);
    Floats weights(experts);
    for (int64_t token = 0; token < io.input(1).shape()[0]; ++token) {
      io.compute().check_stop_at(token);
      const float* scores = io.input<float>(1) + token * experts;
      const auto rank = [&](int64_t expert) {
        return std::pair(std::isnan(scores[expert]) ? -INFINITY : -scores[expert], expert);
      };
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + chosen_, {}, rank);
      const bool is_given = io.has_input(kRouterWeights);
      for (int64_t i = 0; i < experts; ++i)
        weights[i] = is_given ? io.input<float>(kRouterWeights)[token * experts + order[i]]
                              : std::exp(scores[order[i]] - scores[order[0]]);
      const int64_t summed = normalizes_ || (is_quantized_ && !is_given) ? chosen_ : experts;
      const float total =
          is_given && !normalizes_ ? 1 : std::accumulate(weights.begin(), weights.begin() + summed, 0.0F);
      for (int64_t i = 0; i < chosen_; ++i) routes[order[i]].push_back({token, total == 0 ? 0 : weights[i] / total});
    }
    return routes;
  }

  void multiply(Call& io, const Projection& projection, int bias, int64_t expert, std::span<const float> in,
                int64_t rows, float* out) const {
    const cpu::Epilogue epilogue{.bias = io.has_input(bias) ? io.input<float>(bias) + expert * projection.columns
                                                            : nullptr};
    const auto& weights = projection.experts[expert];
    if (const auto* matrix = std::get_if<cpu::PackedMatrix>(&weights))
      return cpu::gemm(in.data(), rows, matrix->depth(), {matrix, out, projection.columns, epilogue}, io.compute());
    cpu::block_gemm(in.data(), rows, std::get<cpu::BlockWeights>(weights), may_round_, out, epilogue, io.compute());
  }

  void activate(const float* in, float* out, int64_t rows, int64_t width) const {
    using enum cpu::ActivationKind;
    if (function_ != Function::SwiGlu)
      return cpu::activate({std::array{Relu, GeluTanh, Silu, None}[static_cast<size_t>(function_)], 1}, in, out,
                           rows * width);
    const int64_t step = is_interleaved_ ? 2 : 1;
    const int64_t apart = is_interleaved_ ? 1 : width;
    for (int64_t row = 0; row < rows; ++row, in += 2 * width, out += width) {
      for (int64_t i = 0; i < width; ++i) out[i] = std::min(in[i * step], limit_);
      cpu::activate({Silu, alpha_}, out, out, width);
      for (int64_t i = 0; i < width; ++i) out[i] *= std::max(std::min(in[i * step + apart], limit_), -limit_) + beta_;
    }
  }

  bool is_quantized_;
  int64_t chosen_;
  Function function_;
  bool normalizes_;
  float alpha_;
  float beta_;
  float limit_;
  bool is_interleaved_;
  ProjectionInputs up_;
  ProjectionInputs down_;
  std::array<int64_t, 2> bits_{};
  int64_t block_ = 0;
  bool may_round_ = false;
  std::array<std::shared_ptr<const Projection>, 2> packed_;
  std::array<bool, 2> has_packed_zeros_{};
};

}  // namespace

void add_expert_ops(Registry& ops) {
  ops.add<MixtureOfExperts>("com.microsoft.MoE", since(1), false).inputs(3, 8);
  ops.add<MixtureOfExperts>("com.microsoft.QMoE", since(1), true).inputs(3, 15);
}

}  // namespace whimbrel
