#include "providers/provider.h"

#include <algorithm>
#include <array>

#include "providers/vulkan/device/context.h"
#include "providers/vulkan/device/stream.h"
#include "providers/vulkan/placement.h"

namespace whimbrel::vulkan {
namespace {

void describe(const Counters& counters, const std::string& path, DeviceReport& report) {
  for (size_t i = 0; i < counters.counts.size(); ++i)
    report.emplace_back(path + Counters::kCountNames[i], counters.counts[i]);
  for (size_t i = 0; i < counters.seconds.size(); ++i)
    report.emplace_back(path + "seconds/" + Counters::kBucketNames[i], counters.seconds[i]);
  for (const auto& [name, kernel] : counters.kernels) {
    report.emplace_back(fmt::format("{}kernels/{}/dispatches", path, name), kernel.dispatches);
    report.emplace_back(fmt::format("{}kernels/{}/seconds", path, name), kernel.seconds);
  }
}

class VulkanSession final : public DeviceSession {
 public:
  // A context that is retired or lost is refused now, and not in the first run.
  VulkanSession(std::shared_ptr<Context> context, Precision precision) : context_(std::move(context)) {
    const std::shared_ptr<Resources> resources = context_->lease();
    if (precision != Precision::Float16 || resources->gpu->features.float16) return;
    fail(ErrorCode::ProviderUnavailable, "precision fp16 needs the feature shaderFloat16, which {} lacks",
         context_->is_borrowed() ? "a borrowed device" : std::string_view(resources->gpu->properties.deviceName));
  }
  ~VulkanSession() override { context_->sweep(); }

  std::unique_ptr<DeviceRun> begin_run(RunContext& run, bool may_be_cancelled) override {
    const auto count = [this](const Counters& counters) {
      const std::lock_guard lock(mutex_);
      total_.add(counters);
      last_run_ = counters;
    };
    return Stream::begin(context_, {run.compute, run.limits, run.allocator, may_be_cancelled, count});
  }

  Tensor keep(const Tensor& host, const Limits& limits) override {
    static constexpr Device kAny{kVulkanProvider};
    const Tensor anywhere = Tensor::on_device(ElementType::Undefined, {0}, kAny, nullptr);
    Value value = host;
    const std::unique_ptr<Stream> stream = Stream::begin(context_, {Compute::single(), limits, nullptr});
    stream->keep({&value, 1}, {&anywhere, 1});
    stream->finish({&value, 1});
    return value.tensor();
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
  Counters total_;
  Counters last_run_;
};

std::shared_ptr<DeviceSession> open_session(const SessionOptions& options) {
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
    return std::make_shared<VulkanSession>(context, options.precision);
  }

  if (!given.rest().empty()) {
    fail(ErrorCode::InvalidArgument, "provider option '{}' cannot change the context in vulkan_context",
         given.rest().begin()->first);
  }
  const std::shared_ptr<Context>& context = Context::of(*options.vulkan_context);
  if (context->is_borrowed() && options.dedicated_run_threads)
    fail(ErrorCode::InvalidArgument,
         "dedicated_run_threads would use a borrowed queue on a thread that is not the caller's");
  return std::make_shared<VulkanSession>(context, options.precision);
}

// A pass that is not here may make operators that only the CPU has.
constexpr std::array<std::string_view, 15> kVulkanPasses{"fold_constants",   "remove_identities",
                                                         "merge_duplicates", "fuse_dynamic_quantization",
                                                         "fuse_qdq",         "shorten_shape_arithmetic",
                                                         "merge_transposes", "sink_reshapes",
                                                         "fuse_activations", "fuse_normalizations",
                                                         "fuse_attention",   "fuse_quantized_epilogues",
                                                         "fuse_matmul",      "fuse_conv",
                                                         "fuse_elementwise"};

class VulkanProvider final : public Provider {
 public:
  std::string_view name() const override { return kVulkanProvider; }
  std::string_view short_name() const override { return "vulkan"; }
  bool is_usable() const override { return has_hardware_device(); }

  void check(SessionOptions& options) const override {
    expect_no_cpu_options(options, Precision::Float16);
    // A device has one queue, which takes the nodes in order.
    options.inter_op_threads = std::min(options.inter_op_threads, 1);
  }

  bool allows_pass(std::string_view pass) const override { return std::ranges::count(kVulkanPasses, pass) > 0; }

  std::shared_ptr<DeviceSession> open_device(const SessionOptions& options) const override {
    return open_session(options);
  }

  std::unique_ptr<Placer> make_placer(const SessionOptions& options) const override {
    return vulkan::make_placer(ProviderOptions(options.provider_options).flag("strict_placement"));
  }
};

constexpr VulkanProvider kVulkan;

}  // namespace
}  // namespace whimbrel::vulkan

namespace whimbrel {

const Provider& vulkan_provider() { return vulkan::kVulkan; }

}  // namespace whimbrel
