#pragma once

#include <memory>
#include <optional>

#include "base/thread_pool.h"
#include "session/loaded_model.h"
#include "session/workspaces.h"

namespace whimbrel {

// What an open session holds: the model, and the threads and memory that run it. Any threads may call it at once.
class Runner {
 public:
  // The options have been resolved.
  Runner(std::shared_ptr<LoadedModel> model, const SessionOptions& options);

  const std::shared_ptr<LoadedModel>& model() const { return model_; }
  size_t arena_bytes() const { return workspaces_.idle_bytes(); }

  // Empty on the CPU provider.
  DeviceReport device_report() const;

  // With `buffers`, one for each name, the results go there and none are returned.
  std::vector<Value> run(const Inputs& inputs, const Strings& names, const RunOptions& options,
                         const OutputBuffers* buffers);

 private:
  std::vector<Value> execute(const Binding& binding, const RunOptions& options, const StopSource* stop,
                             const OutputBuffers* buffers);

  std::vector<Value> delegate(const Inputs& inputs, Strings names, const Binding& binding, const RunOptions& options,
                              const StopSource* stop, const OutputBuffers* buffers) const;

  // It goes after the model, and then frees the weights that the device has cached.
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<LoadedModel> model_;
  const SessionOptions options_;
  const std::shared_ptr<Allocator> result_allocator_;
  Workspaces workspaces_;
  std::optional<ThreadPool> private_pool_;
};

}  // namespace whimbrel
