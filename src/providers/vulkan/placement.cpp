// Which nodes the device has kernels for, and the operator that runs one.
#include "providers/vulkan/placement.h"

#include "exec/run.h"
#include "providers/placement.h"
#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;

const KernelTable& kernels() {
  static const KernelTable table = [] {
    KernelTable all;
    for (const auto add :
         {add_attention_kernels, add_block_kernels, add_elementwise_kernels, add_integer_kernels, add_lstm_kernels,
          add_movement_kernels, add_product_kernels, add_reduction_kernels, add_signal_kernels, add_spatial_kernels}) {
      add(all);
    }
    return all;
  }();
  return table;
}

bool lists(const std::vector<int>& inputs, int index) { return std::ranges::count(inputs, index) > 0; }

bool suits_device(const Edge* edge) {
  return edge == nullptr || (edge->facts.kind == ValueKind::Tensor && edge->rank() <= kMostAxes &&
                             std::ranges::count(std::array{Float32, Int32, Int8, UInt8, Bool}, edge->facts.type) > 0);
}

bool has_fixed_shape(const Edge* edge) {
  return edge == nullptr || (edge->facts.shape && all_numbers(*edge->facts.shape));
}

// The CPU's shape rule, and the device's kernel.
class DeviceOperator final : public Operator {
 public:
  DeviceOperator(std::unique_ptr<Operator> rule, Kernel kernel, int inputs, NodeTraits traits)
      : rule_(std::move(rule)), kernel_(std::move(kernel)), weights_(inputs), traits_(traits) {}

  void infer(Inference& io) const override { rule_->infer(io); }

  void prepare(Preparation& load) override {
    for (int i = 0; i < weights_.size(); ++i) {
      Constant* constant = load.constant(i);
      const bool packs = lists(kernel_.packed_inputs, i);
      if (constant == nullptr || (lists(kernel_.host_inputs, i) && !packs)) continue;
      weights_[i] = constant->derived<Weight>("vulkan " + (packs ? kernel_.packing : ""), [&] {
        return Weight{packs ? kernel_.pack(constant->tensor()) : constant->tensor()};
      });
      if (packs) load.release(i);
    }
    kernel_.pack = nullptr;
    if (!kernel_.has_half_form) return;
    load.report_precision(load.precision(), Float32);
    traits_.multiplies_halves = load.precision() == Precision::Float16;
  }

  void run(Call& io) const override {
    kernel_.run({io, static_cast<Stream&>(*static_cast<Run&>(io.context()).device()), weights_, traits_});
  }

 private:
  std::unique_ptr<const Operator> rule_;
  Kernel kernel_;
  std::vector<std::shared_ptr<const Weight>> weights_;
  NodeTraits traits_;
};

class VulkanPlacer final : public DevicePlacer {
 public:
  explicit VulkanPlacer(bool strict) : DevicePlacer(kVulkanProvider, strict) {}

 private:
  std::optional<DeviceKernel> find_kernel(const Node& node, const Operator& op) const override {
    if (!std::ranges::all_of(node.outputs(), suits_device)) return std::nullopt;
    const auto line = kernels().find(node.op);
    const std::optional<Kernel> kernel =
        line != kernels().end() ? line->second(node, op) : unary_function_kernel(node, op);
    if (!kernel) return std::nullopt;
    for (int i = 0; i < node.explicit_inputs(); ++i) {
      if (!suits_device(node.input(i)) && !lists(kernel->host_inputs, i)) return std::nullopt;
    }
    const NodeTraits traits{.has_fixed_sizes = std::ranges::all_of(node.inputs(), has_fixed_shape)};
    return DeviceKernel{kernel->host_inputs,
                        [own = *kernel, traits, inputs = node.explicit_inputs()](std::unique_ptr<Operator> rule) {
                          return std::make_unique<DeviceOperator>(std::move(rule), own, inputs, traits);
                        }};
  }
};

}  // namespace

// The uploaded tensor takes the place of the host's, so that later readers on the device find it there.
Tensor Launch::input(int index) const {
  if (!io.has_input(index)) return {};
  if (weights_[index]) return stream.weight(weights_[index]);
  auto& tensor = const_cast<Tensor&>(io.input(index));
  if (tensor.device() == nullptr) tensor = stream.upload(tensor);
  return tensor;
}

std::unique_ptr<Placer> make_placer(bool strict) { return std::make_unique<VulkanPlacer>(strict); }

}  // namespace whimbrel::vulkan
