#pragma once

#include <functional>

#include "exec/provider.h"
#include "providers/vulkan/device/counters.h"
#include "providers/vulkan/device/features.h"
#include "providers/vulkan/device/program.h"
#include "providers/vulkan/device/weight.h"

namespace whimbrel::vulkan {

class Context;

// A dispatch's push constants, after the first, which the stream sets. The shaders' sizes are int32.
class Push {
 public:
  Push(std::initializer_list<int64_t> numbers) { add(std::span(numbers)); }

  Push& add(std::span<const int64_t> numbers);
  // Followed by zeros, up to `width` numbers.
  Push& add(const Shape& numbers, size_t width);
  Push& add_bits(uint32_t bits);

  const detail::InlineVector<uint32_t>& words() const { return words_; }

 private:
  detail::InlineVector<uint32_t> words_;
};

// One run as kernels see it: tensors on the device, and work that happens in the order in which it is asked for. A
// device tensor is a Tensor whose owner is a range of device memory, so reshaping one is free.
class Stream : public DeviceRun {
 public:
  struct Surroundings {
    const Compute& compute;
    const Limits& limits;
    // For what is downloaded.
    std::shared_ptr<Allocator> allocator;
    bool may_be_cancelled = false;
    // Gets the counters at the end, however that comes.
    std::function<void(const Counters&)> done = nullptr;
  };
  static std::unique_ptr<Stream> begin(std::shared_ptr<Context> context, Surroundings run);

  virtual const Features& features() const = 0;

  // Uninitialised.
  virtual Tensor allocate(ElementType type, Shape shape) = 0;
  // With all bytes 0.
  virtual Tensor zeros(ElementType type, Shape shape) = 0;
  // The result remembers the host's tensor, so fetching it downloads nothing.
  virtual Tensor upload(const Tensor& host) = 0;
  virtual Tensor weight(const std::shared_ptr<const Weight>& weight) = 0;
  // Consecutive elements from `first` on, where the device can bind them in place. Otherwise its type is Undefined.
  virtual Tensor view(const Tensor& whole, int64_t first, Shape shape) = 0;

  // The first buffer is the one that is written; an omitted one has the type Undefined. `work` is about the number of
  // arithmetic operations in a group, and bounds how much is submitted at once.
  virtual void dispatch(const Program& program, std::span<const Tensor> buffers, const Push& push, int64_t groups,
                        int64_t work) = 0;
  // With an invocation for each of `count` things, each of which takes that much work.
  void dispatch_each(const Program& program, std::initializer_list<Tensor> buffers, const Push& push, int64_t count,
                     int64_t work = 8) {
    dispatch(program, buffers, push, (count + kGroupSize - 1) / kGroupSize, work * kGroupSize);
  }
  // Starts compiling a pipeline that this run does not need but other input shapes would, so that they do not wait for
  // it.
  virtual void precompile(const Program& program) = 0;

  // A kernel reports bad data by lowering `word` to `number`. The run then fails at its next read with InvalidArgument.
  struct Check {
    Tensor word;
    uint32_t number;
  };
  virtual Check add_check(std::string message) = 0;
};

}  // namespace whimbrel::vulkan
