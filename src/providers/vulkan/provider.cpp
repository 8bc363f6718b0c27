#include "providers/vulkan/provider.h"

#include "providers/vulkan/context.h"
#include "providers/vulkan/stream.h"

namespace whimbrel::vulkan {
namespace {

void describe(const Tally& tally, const std::string& path, DeviceReport& report) {
  for (size_t i = 0; i < tally.counts.size(); ++i) report.emplace_back(path + Tally::kCountNames[i], tally.counts[i]);
  for (size_t i = 0; i < tally.seconds.size(); ++i)
    report.emplace_back(path + "seconds/" + Tally::kBucketNames[i], tally.seconds[i]);
  for (const auto& [name, kernel] : tally.kernels) {
    report.emplace_back(fmt::format("{}kernels/{}/dispatches", path, name), kernel.dispatches);
    report.emplace_back(fmt::format("{}kernels/{}/seconds", path, name), kernel.seconds);
  }
}

class SessionDevice final : public Device {
 public:
  explicit SessionDevice(std::shared_ptr<Context> context) : context_(std::move(context)) {}
  ~SessionDevice() override { context_->sweep(); }

  std::unique_ptr<DeviceRun> begin_run(RunContext& run) override {
    return Stream::begin(context_->lease(), run, [this](const Tally& tally) {
      const std::lock_guard lock(mutex_);
      total_.add(tally);
      last_run_ = tally;
    });
  }

  DeviceReport report() const override {
    DeviceReport report;
    context_->describe(report);
    const std::lock_guard lock(mutex_);
    describe(total_, "/", report);
    describe(last_run_, "/last_run/", report);
    return report;
  }

 private:
  const std::shared_ptr<Context> context_;
  mutable std::mutex mutex_;
  Tally total_;
  Tally last_run_;
};

}  // namespace

std::shared_ptr<Device> open_device(const SessionOptions& options) {
  ProviderOptions given(options.provider_options);
  given.flag("strict_placement");
  const bool allows_software = given.number("allow_software", 1, 0, 1) != 0;
  if (!options.vulkan_context) {
    const std::shared_ptr<Context> context = Context::shared({std::move(given), options.device_id, options.limits});
    if (const auto resources = context->lease(); !allows_software && resources->gpu->is_software()) {
      fail(ErrorCode::ProviderUnavailable,
           "its device, {}, is software, which is slower than the CPU provider; to use it, name Vulkan alone or set "
           "allow_software to 1",
           std::string_view(resources->gpu->properties.deviceName));
    }
    return std::make_shared<SessionDevice>(context);
  }

  if (!given.rest().empty()) {
    fail(ErrorCode::InvalidArgument, "provider option '{}' cannot change the context in vulkan_context",
         given.rest().begin()->first);
  }
  const std::shared_ptr<Context>& context = Context::of(*options.vulkan_context);
  if (context->is_borrowed() && options.dedicated_run_threads)
    fail(ErrorCode::InvalidArgument,
         "dedicated_run_threads would use a borrowed queue on a thread that is not the caller's");
  context->lease();  // A retired or lost one is refused now, and not in the first run.
  return std::make_shared<SessionDevice>(context);
}

}  // namespace whimbrel::vulkan
