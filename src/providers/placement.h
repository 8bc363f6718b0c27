#pragma once

#include <optional>
#include <unordered_map>

#include "exec/provider.h"

namespace whimbrel {

// Splits a graph between the CPU and any device that runs single nodes. A node goes to the device if that has a kernel
// for it, unless it only does small work on values that the host has made.
class DevicePlacer : public Placer {
 public:
  // With `strict`, finish() refuses a model that leaves heavy work on the CPU.
  DevicePlacer(std::string_view provider, bool strict) : provider_(provider), strict_(strict) {}

  Placement place(const Node& node, const OperatorEntry& entry, std::unique_ptr<Operator>& op, Preparation& load,
                  bool host_only) final;
  void finish() final;

 protected:
  struct DeviceKernel {
    // The inputs that it reads on the host, such as shapes and indices.
    std::vector<int> host_inputs;
    // Makes the device's operator. It gets the CPU's, for its shape rule.
    std::function<std::unique_ptr<Operator>(std::unique_ptr<Operator>)> make_operator;
  };

  // Nothing if the device cannot run the node. `op` is the CPU's operator, which has parsed the attributes.
  virtual std::optional<DeviceKernel> find_kernel(const Node& node, const Operator& op) const = 0;

 private:
  // A graph's inputs and constants go wherever they are needed.
  enum class Location { Either, Host, Device };

  Location location_of(const Edge* edge) const;
  bool follows_host(const Node& node, const OperatorEntry& entry, const DeviceKernel& kernel) const;

  const std::string_view provider_;
  const bool strict_;
  std::unordered_map<const Edge*, Location> locations_;
  std::vector<std::string> refused_;
};

}  // namespace whimbrel
