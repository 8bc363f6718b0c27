// A device's kernel for a node. The CPU's operator has parsed the node's attributes into its spec, and its shape rule
// comes before each run, so a kernel only computes.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "providers/vulkan/device/stream.h"

namespace whimbrel::vulkan {

// What the load has settled about a node.
struct NodeTraits {
  bool multiplies_halves = false;
  // If not, a kernel precompiles the pipelines that it would choose for other sizes.
  bool has_fixed_sizes = false;
};

// One execution of a kernel.
class Launch {
 public:
  // `weights` has an entry for each input, which is null unless that is a constant.
  Launch(Call& call, Stream& run_stream, std::span<const std::shared_ptr<const Weight>> weights, NodeTraits node)
      : io(call), stream(run_stream), traits(node), weights_(weights) {}

  // On the device; of type Undefined if it is omitted.
  Tensor input(int index) const;
  bool is_constant(int index) const { return weights_[index] != nullptr; }
  const Shape& shape(int index) const { return io.input(index).shape(); }

  // Sets an output, reshaped to the shape that the operator's infer() computed for it.
  void set_output(const Tensor& result, int index = 0) const {
    if (io.has_output(index)) io.set_output(index, result.reshaped(io.output_shape(index)));
  }

  Call& io;
  Stream& stream;
  const NodeTraits traits;

 private:
  std::span<const std::shared_ptr<const Weight>> weights_;
};

inline bool is_present(const Tensor& tensor) { return tensor.type() != ElementType::Undefined; }

// As the shaders name it.
inline uint32_t storage_of(ElementType type) {
  return bit_width(type) == 32 ? kWord : type == ElementType::Int8 ? kSignedByte : kUnsignedByte;
}

struct Kernel {
  std::function<void(const Launch&)> run;
  // The inputs that it reads on the host, such as shapes and indices.
  std::vector<int> host_inputs = {};
  // Constant inputs that it takes in a form of its own, which `packing` names. One that is also a host input may have
  // any type.
  std::vector<int> packed_inputs = {};
  std::string packing = {};
  std::function<Tensor(const Tensor&)> pack = nullptr;
  // Whether it follows precision fp16.
  bool has_half_form = false;
};

// Gives nothing for a form that stays on the CPU. A kernel is used only where all that it does not read on the host has
// a device type: float32, int32, int8, uint8 or bool.
using MakeKernel = std::function<std::optional<Kernel>(const Node& node, const Operator& op)>;
using KernelTable = std::map<std::string, MakeKernel, std::less<>>;

inline ElementType input_type(const Node& node, int index = 0) { return node.input(index)->facts.type; }
inline bool takes_floats(const Node& node) { return input_type(node) == ElementType::Float32; }

// The kernel, if the node's first input is float32.
inline std::optional<Kernel> for_floats(const Node& node, Kernel kernel) {
  return takes_floats(node) ? std::optional(std::move(kernel)) : std::nullopt;
}

// For any operator whose spec is a UnaryFunction that the shaders have. These need no line in the table.
std::optional<Kernel> unary_function_kernel(const Node& node, const Operator& op);

void add_attention_kernels(KernelTable& table);
void add_block_kernels(KernelTable& table);
void add_elementwise_kernels(KernelTable& table);
void add_integer_kernels(KernelTable& table);
void add_lstm_kernels(KernelTable& table);
void add_movement_kernels(KernelTable& table);
void add_product_kernels(KernelTable& table);
void add_reduction_kernels(KernelTable& table);
void add_signal_kernels(KernelTable& table);
void add_spatial_kernels(KernelTable& table);

}  // namespace whimbrel::vulkan
