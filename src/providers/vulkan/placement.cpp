// Which nodes run on the device. It is settled at load, by types and by where the inputs come from.
#include <unordered_map>

#include "exec/run.h"
#include "providers/vulkan/kernels/kernel.h"
#include "providers/vulkan/provider.h"

namespace whimbrel::vulkan {
namespace {

using enum ElementType;

// Up to here, arithmetic on the host's own values is taken for arithmetic on sizes.
constexpr int64_t kFewElements = 64;
constexpr size_t kMostNodesNamed = 5;

const KernelTable& kernels() {
  static const KernelTable table = [] {
    KernelTable all;
    for (const auto add : {add_elementwise_kernels, add_integer_kernels, add_lstm_kernels, add_movement_kernels,
                           add_product_kernels, add_reduction_kernels, add_spatial_kernels}) {
      add(all);
    }
    return all;
  }();
  return table;
}

template <class List, class Item>
bool contains(const List& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

bool is_one_of(const Node& node, std::initializer_list<std::string_view> names) { return contains(names, node.op); }

bool suits_device(const Edge* edge) {
  return edge == nullptr || (edge->facts.kind == ValueKind::Tensor && edge->rank() <= kMostAxes &&
                             contains(std::array{Float32, Int32, Int8, UInt8, Bool}, edge->facts.type));
}

bool is_small(const Edge* edge) {
  if (edge == nullptr) return true;
  double count = 1;
  for (const Dim size : edge->facts.shape.value_or(Dims{Dim::unknown()})) {
    if (!size.is_number()) return false;
    count *= static_cast<double>(size.number());
  }
  return count <= kFewElements;
}

bool is_slight(const Node& node) {
  return std::ranges::all_of(node.inputs(), is_small) && std::ranges::all_of(node.outputs(), is_small);
}

bool is_product(const Node& node) {
  return node.op.find("MatMul") != std::string::npos || node.op.find("Conv") != std::string::npos || node.op == "Gemm";
}

// Anything but work on shapes, indices and control flow, moving elements, and drawing random numbers.
bool is_heavy(const Node& node, const OperatorEntry& entry) {
  const auto is_number = [](const Edge* edge) {
    return edge != nullptr && (edge->facts.type == Undefined || is_floating(edge->facts.type));
  };
  if (is_slight(node)) return false;
  if (is_product(node) || node.op.starts_with(kCustomPrefix)) return true;
  if (entry.is_dynamic || entry.is_random || entry.half_inputs == HalfInputs::Either) return false;
  if (is_one_of(node, {"Cast", "CastLike", "Range", "ConstantOfShape", "EyeLike", "OneHot", "NonZero", "ArgMax",
                       "ArgMin", "Scatter", "ScatterElements", "ScatterND"})) {
    return false;
  }
  return std::ranges::any_of(node.inputs(), is_number) || std::ranges::any_of(node.outputs(), is_number);
}

// The CPU's shape rule, and the device's kernel.
class DeviceOperator final : public Operator {
 public:
  DeviceOperator(std::unique_ptr<Operator> rule, Kernel kernel, int inputs)
      : rule_(std::move(rule)), kernel_(std::move(kernel)), weights_(inputs) {}

  void infer(Inference& io) const override { rule_->infer(io); }

  void prepare(Preparation& load) override {
    for (int i = 0; i < weights_.size(); ++i) {
      Constant* constant = load.constant(i);
      if (constant == nullptr || contains(kernel_.host_inputs, i)) continue;
      const bool packs = contains(kernel_.packed_inputs, i);
      weights_[i] = constant->derived<Weight>("vulkan " + (packs ? kernel_.packing : ""), [&] {
        return Weight{packs ? kernel_.pack(constant->tensor()) : constant->tensor()};
      });
      if (packs) load.release(i);
    }
  }

  void run(Call& io) const override {
    kernel_.run({io, static_cast<Stream&>(*static_cast<Run&>(io.context()).device()), weights_});
  }

 private:
  std::unique_ptr<const Operator> rule_;
  Kernel kernel_;
  std::vector<std::shared_ptr<const Weight>> weights_;
};

class VulkanPlacer final : public Placer {
 public:
  explicit VulkanPlacer(bool strict) : strict_(strict) {}

  Placement place(const Node& node, const OperatorEntry& entry, std::unique_ptr<Operator>& op, Preparation& load,
                  bool host_only) override {
    std::optional<Kernel> kernel = host_only ? std::nullopt : kernel_for(node);
    if (kernel && follows_host(node, entry, *kernel)) kernel.reset();
    Placement placement;
    for (int i = 0; i < node.explicit_inputs(); ++i) {
      const bool is_read = kernel ? contains(kernel->host_inputs, i) : reads_elements(node, entry, i);
      if (is_read && node.input(i) != nullptr && !node.input(i)->constant) placement.host_inputs.push_back(i);
    }
    if (kernel) {
      op = std::make_unique<DeviceOperator>(std::move(op), std::move(*kernel), node.explicit_inputs());
    } else if (strict_ && is_heavy(node, entry)) {
      refused_.push_back(node.label());
    }
    op->prepare(load);

    const Home home = kernel            ? Home::Device
                      : entry.is_view   ? home_of(node.input(0))
                      : node.op == "If" ? Home::Either
                                        : Home::Host;
    for (const Edge* output : node.outputs()) homes_[output] = home;
    if (home == Home::Device) placement.provider = kVulkanProvider;
    return placement;
  }

  void finish() override {
    if (refused_.empty()) return;
    std::string nodes;
    for (size_t i = 0; i < std::min(refused_.size(), kMostNodesNamed); ++i) nodes += (i > 0 ? ", " : "") + refused_[i];
    if (refused_.size() > kMostNodesNamed) nodes += fmt::format(" and {} more", refused_.size() - kMostNodesNamed);
    fail(ErrorCode::UnsupportedOperator, "strict_placement is set, but heavy work would run on the CPU: {}", nodes);
  }

 private:
  // A graph's inputs and constants go wherever they are needed.
  enum class Home { Either, Host, Device };

  Home home_of(const Edge* edge) const {
    const auto known = homes_.find(edge);
    return known == homes_.end() ? Home::Either : known->second;
  }

  static bool reads_elements(const Node& node, const OperatorEntry& entry, int index) {
    if (index == 0)
      return !entry.is_view && !is_one_of(node, {"Shape", "Size", "RandomNormalLike", "RandomUniformLike"});
    return node.op != "CastLike";
  }

  static std::optional<Kernel> kernel_for(const Node& node) {
    const auto line = kernels().find(node.op);
    if (line == kernels().end() || !std::ranges::all_of(node.outputs(), suits_device)) return std::nullopt;
    Attributes attributes(node);
    std::optional<Kernel> kernel = line->second(node, attributes);
    if (!kernel) return std::nullopt;
    for (int i = 0; i < node.explicit_inputs(); ++i) {
      if (!suits_device(node.input(i)) && !contains(kernel->host_inputs, i)) return std::nullopt;
    }
    try {
      if (node.op.starts_with(kPrivateDomain)) attributes.expect_all_read();
    } catch (const Error&) {
      return std::nullopt;  // A pass has made a form that only the CPU knows.
    }
    return kernel;
  }

  // Moving the host's elements, or working out its sizes and masks, is not worth an upload.
  bool follows_host(const Node& node, const OperatorEntry& entry, const Kernel& kernel) const {
    bool has_variable = false;
    for (int i = 0; i < node.explicit_inputs(); ++i) {
      const Edge* input = node.input(i);
      if (input == nullptr || input->constant || contains(kernel.host_inputs, i)) continue;
      if (home_of(input) != Home::Host) return false;
      has_variable = true;
    }
    const bool only_moves = entry.half_inputs == HalfInputs::Either;
    const bool has_floats = takes_floats(node) || node.output() == nullptr || node.output()->facts.type == Float32;
    return has_variable && !is_product(node) && (only_moves || !has_floats || is_slight(node));
  }

  const bool strict_;
  std::unordered_map<const Edge*, Home> homes_;
  std::vector<std::string> refused_;
};

}  // namespace

// The uploaded tensor takes the place of the host's, so that later readers on the device find it there.
Tensor Launch::input(int index) const {
  if (!io.has_input(index)) return {};
  if (weights_[index]) return stream.weight(weights_[index]);
  auto& tensor = const_cast<Tensor&>(io.input(index));
  if (!Stream::is_on_device(tensor)) tensor = stream.upload(tensor);
  return tensor;
}

std::unique_ptr<Placer> make_placer(bool strict) { return std::make_unique<VulkanPlacer>(strict); }

}  // namespace whimbrel::vulkan
