// An execution provider: where a session's nodes run. A new one implements this class, and gets a line in
// registry/registry.cpp. Nothing here may open a library unless the options name the provider, or is_usable() is asked.
#pragma once

#include <memory>
#include <string_view>

#include "exec/provider.h"
#include "providers/delegate.h"
#include "whimbrel/options.h"

namespace whimbrel {

// There are three kinds. The CPU's overrides none of the last four functions. One that runs single nodes on a device
// has open_device() and make_placer(). One that hands the whole model to another runtime has open_delegate().
class Provider {
 public:
  // Such as "CPUExecutionProvider", and "cpu". A provider without a short name is for tests, and is never listed.
  virtual std::string_view name() const = 0;
  virtual std::string_view short_name() const = 0;

  // Whether this machine has its libraries and a device.
  virtual bool is_usable() const = 0;

  // Throws for options that it cannot honour, and adjusts those that have no meaning for it.
  virtual void check(SessionOptions& options) const = 0;

  // Whether it can run the operators that this optional pass makes.
  virtual bool allows_pass(std::string_view /*name*/) const { return true; }

  virtual std::shared_ptr<DeviceSession> open_device(const SessionOptions& /*options*/) const { return nullptr; }
  virtual std::unique_ptr<Placer> make_placer(const SessionOptions& /*options*/) const { return nullptr; }
  virtual std::unique_ptr<Delegate> open_delegate(const SessionOptions& /*options*/) const { return nullptr; }

 protected:
  ~Provider() = default;

  // For check(): refuses what only the CPU's kernels can do, and any lower precision but its `own`.
  void expect_no_cpu_options(const SessionOptions& options, Precision own = Precision::Float32) const {
    if (options.flush_denormals)
      fail(ErrorCode::ProviderUnavailable, "{} cannot be told to flush denormal numbers", name());
    if (options.precision != Precision::Float32 && options.precision != own)
      fail(ErrorCode::ProviderUnavailable, "{} has no precision {}; only {} has", name(), to_string(options.precision),
           options.precision == Precision::Float16 ? kVulkanProvider : kCpuProvider);
  }
};

}  // namespace whimbrel
