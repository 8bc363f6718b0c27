#include "providers/registry/registry.h"

#include <array>

#include "passes/optimize.h"

namespace whimbrel {

const Provider& cuda_provider();
const Provider& vulkan_provider();
const Provider& cpu_provider();
const Provider& cuda_bridge_for_tests();

namespace {

// The best first.
constexpr std::array kProviders{cuda_provider, vulkan_provider, cpu_provider, cuda_bridge_for_tests};

}  // namespace

const Provider& find_provider(std::string_view name) {
  std::string known;
  for (const auto get : kProviders) {
    const Provider& provider = get();
    const bool is_listed = !provider.short_name().empty();
    if (name == provider.name() || (is_listed && name == provider.short_name())) return provider;
    if (is_listed) known = fmt::format("{}{}{}", provider.name(), known.empty() ? "" : ", ", known);
  }
  fail(ErrorCode::ProviderUnavailable, "provider '{}' is not available; Whimbrel has {}", name, known);
}

void resolve_provider(SessionOptions& options) {
  const Provider& provider = find_provider(options.provider);
  options.provider = provider.name();
  if (options.vulkan_context && options.provider != kVulkanProvider)
    fail(ErrorCode::InvalidArgument, "vulkan_context is set, but the provider is {}", options.provider);
  provider.check(options);
  if (options.device_id < 0)
    fail(ErrorCode::ProviderUnavailable, "{} has no device {}; the first is 0", options.provider, options.device_id);
}

std::vector<std::string> usable_providers() {
  std::vector<std::string> names;
  for (const auto get : kProviders) {
    if (!get().short_name().empty() && get().is_usable()) names.emplace_back(get().name());
  }
  return names;
}

std::vector<std::string> passes_left_out(const SessionOptions& options) {
  const Provider& provider = find_provider(options.provider);
  std::vector<std::string> names = options.disabled_passes;
  for (const std::string& name : optional_pass_names()) {
    if (!provider.allows_pass(name)) names.push_back(name);
  }
  return names;
}

}  // namespace whimbrel
