#pragma once

#include <span>

#include "exec/schedule.h"

namespace whimbrel {

// The caller's buffers for a run's results, and the rules for those that are also inputs.
class BoundOutputs {
 public:
  // `buffers` is empty, or has one for each name: of type Undefined where the run allocates the result. Throws
  // InvalidArgument if two overlap.
  BoundOutputs(const Strings& names, std::span<const Tensor> buffers);

  // The buffers that a run may write to while it still reads its inputs. One that is also an input, as a recurrent
  // state often is, is left out, unless it is a cache that is updated in place.
  std::vector<Tensor> writable_during(const Schedule& schedule, const std::vector<Value>& inputs) const;

  // Leaves on the device the results that are bound there.
  void keep_on_device(std::span<Value> results, DeviceRun& device) const;

  // Copies the results that are not in their buffers yet, and puts the buffers in their place.
  void deliver(std::vector<Value>& results) const;

 private:
  // Throws unless the result is a tensor that its buffer can hold.
  void check(size_t index, const Value& result) const;

  const Strings& names_;
  std::span<const Tensor> buffers_;
};

}  // namespace whimbrel
