#pragma once

#include <memory>
#include <optional>

#include "base/threads/thread_pool.h"
#include "session/loading/loaded_model.h"
#include "session/running/output_buffers.h"
#include "session/running/result_pool.h"
#include "session/running/workspaces.h"

namespace whimbrel {

// What an open session holds: the model, and the threads and memory that run it. Any threads may call it at once.
class Runner {
 public:
  // The options have been resolved.
  Runner(std::shared_ptr<LoadedModel> model, const SessionOptions& options);
  ~Runner();

  const std::shared_ptr<LoadedModel>& model() const { return model_; }
  size_t arena_bytes() const { return workspaces_.idle_bytes(); }

  // Empty on the CPU provider.
  Tensor to_device(const Tensor& host) const;
  DeviceReport device_report() const;

  // `buffers` are as BoundOutputs takes them. A result that has a buffer is returned as that buffer.
  std::vector<Value> run(const Inputs& inputs, const Strings& names, const RunOptions& options,
                         std::span<const Tensor> buffers);

  std::string describe_padding() const;

 private:
  // None unless the run is a padded batch that gains by leaving its padding out.
  std::optional<std::vector<Value>> run_trimmed(const Inputs& inputs, const Strings& names, const RunRequest& request,
                                                const RunOptions& options, const StopSource* stop);

  std::vector<Value> execute(const RunRequest& request, const RunOptions& options, const StopSource* stop,
                             const BoundOutputs& outputs, const LeftPadding* left_padding = nullptr);
  bool may_skip_padding(const Inputs& inputs) const;

  std::vector<Value> delegate(const Inputs& inputs, Strings names, const RunRequest& request, const RunOptions& options,
                              const StopSource* stop) const;

  // Declared first so that it is destroyed after the model, when it can free the weights cached on the device.
  const std::shared_ptr<DeviceSession> device_;
  const std::shared_ptr<LoadedModel> model_;
  const SessionOptions options_;
  const bool skips_padding_;
  // Null where the options want nothing kept between runs, or bring an allocator.
  const std::shared_ptr<ResultPool> result_pool_;
  const std::shared_ptr<Allocator> result_allocator_;
  Workspaces workspaces_;
  std::optional<ThreadPool> private_pool_;
};

}  // namespace whimbrel
