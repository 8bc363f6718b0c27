#include <gtest/gtest.h>

#include <future>
#include <utility>

#include "expect_error.h"
#include "onnx_writer.h"
#include "providers/shims/vulkan_shim.h"
#include "whimbrel/session.h"
#include "whimbrel/vulkan.h"

namespace whimbrel {
namespace {

using namespace onnx;

// A game engine's part: it makes a device, lends it, and destroys it.
class Borrowing : public testing::Test {
 protected:
  void SetUp() override {
    if (vulkan_devices().empty()) GTEST_SKIP() << "there is no Vulkan device";
    shim_reset();
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo about{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    ASSERT_EQ(find<PFN_vkCreateInstance>("vkCreateInstance")(&about, nullptr, &instance_), VK_SUCCESS);
    uint32_t count = 1;
    VkPhysicalDevice physical = nullptr;
    ASSERT_GE(find<PFN_vkEnumeratePhysicalDevices>("vkEnumeratePhysicalDevices")(instance_, &count, &physical),
              VK_SUCCESS);
    find<PFN_vkGetPhysicalDeviceQueueFamilyProperties>("vkGetPhysicalDeviceQueueFamilyProperties")(physical, &count,
                                                                                                   nullptr);
    const float priority = 1;
    const VkDeviceQueueCreateInfo queues{
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    const VkDeviceCreateInfo wishes{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues};
    ASSERT_EQ(find<PFN_vkCreateDevice>("vkCreateDevice")(physical, &wishes, nullptr, &device_), VK_SUCCESS);
    VkQueue queue = nullptr;
    find<PFN_vkGetDeviceQueue>("vkGetDeviceQueue")(device_, 0, 0, &queue);
    lent_ = {reinterpret_cast<void*>(&vkGetInstanceProcAddr), instance_, physical, device_, queue, 0};
  }

  void TearDown() override { destroy_device(); }

  // The validation layers report whatever is left on it.
  void destroy_device() {
    if (device_ == nullptr) return;
    EXPECT_EQ(live_objects(), 0);
    find<PFN_vkDestroyDevice>("vkDestroyDevice")(std::exchange(device_, nullptr), nullptr);
    find<PFN_vkDestroyInstance>("vkDestroyInstance")(instance_, nullptr);
  }

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(vkGetInstanceProcAddr(instance_, name));
  }

  static long live_objects() { return shim_count("memory") + shim_count("buffers") + shim_count("pipelines"); }

  static Session open(const std::shared_ptr<VulkanContext>& context, SessionOptions options = {}) {
    options.provider = "VulkanExecutionProvider";
    options.vulkan_context = context;
    const std::string doubling = model(node("Mul", {"x", "two"}, "y") + initializer("two", Tensor::from({1}, {2.0F})) +
                                       input("x", ElementType::Float32, {-1}) + output("y"));
    return Session::from_bytes(bytes(doubling), options);
  }

  static Tensor run(const Session& session) {
    return session.run({{"x", Tensor::from({2}, {1.0F, 3.0F})}})[0].tensor();
  }

  BorrowedVulkanDevice lent_;

 private:
  VkInstance instance_ = nullptr;
  VkDevice device_ = nullptr;
};

TEST_F(Borrowing, RetiringFreesEverythingSoTheDeviceMayGoBeforeTheContext) {
  const auto context = std::make_shared<VulkanContext>(lent_);
  const Session session = open(context);
  const Tensor result = run(session);
  EXPECT_GT(live_objects(), 0);
  context->retire();
  destroy_device();

  EXPECT_EQ(result.values<float>()[1], 6);
  expect_error(ErrorCode::Closed, "retired", [&] { run(session); });
  expect_error(ErrorCode::Closed, "retired", [&] { open(context); });
  EXPECT_NE(session.diagnostics().find(R"("retired":true)"), std::string::npos);
}

TEST_F(Borrowing, ATensorOnTheDeviceIsFreedByRetiringAndThenRefusesToBeRead) {
  const auto context = std::make_shared<VulkanContext>(lent_);
  const Tensor kept = open(context).to_device(Tensor::from<float>({2}, {1, 3}));
  EXPECT_NE(kept.device(), nullptr);
  EXPECT_EQ(kept.to_host().values<float>()[1], 3);
  context->retire();
  EXPECT_EQ(live_objects(), 0);
  destroy_device();
  expect_error(ErrorCode::Closed, "retired", [&] { kept.to_host(); });
}

TEST_F(Borrowing, TheContextMayGoBeforeTheDeviceWhichThenServesAnother) {
  const Tensor first = run(open(std::make_shared<VulkanContext>(lent_)));
  EXPECT_EQ(live_objects(), 0);
  const Tensor second =
      run(open(std::make_shared<VulkanContext>(lent_, VulkanContext::Options{{"compile_workers", "1"}})));
  destroy_device();
  EXPECT_EQ(first.values<float>()[1], 6);
  EXPECT_EQ(second.values<float>()[0], 2);
}

TEST_F(Borrowing, OnlyTheCallingThreadTouchesTheQueue) {
  const auto context = std::make_shared<VulkanContext>(lent_);
  const Session session = open(context, {.intra_op_threads = 2, .inter_op_threads = 2});
  run(session);
  EXPECT_EQ(shim_count("foreign_submissions"), 0);
  std::async(std::launch::async, run, session).get();
  EXPECT_EQ(shim_count("foreign_submissions"), 1);
  expect_error(ErrorCode::InvalidArgument, "dedicated_run_threads",
               [&] { open(context, {.dedicated_run_threads = true}); });
}

TEST_F(Borrowing, RetiringWaitsForARunThatIsUnderWay) {
  const auto context = std::make_shared<VulkanContext>(lent_);
  const Session session = open(context);
  shim_hold("vkQueueSubmit");
  auto running = std::async(std::launch::async, run, session);
  shim_await_held(1);
  auto retiring = std::async(std::launch::async, [&] { context->retire(); });
  while (session.diagnostics().find(R"("retired":true)") == std::string::npos) std::this_thread::yield();
  EXPECT_GT(live_objects(), 0);
  shim_hold("");
  EXPECT_EQ(running.get().values<float>()[1], 6);
  retiring.get();
  EXPECT_EQ(live_objects(), 0);
}

TEST_F(Borrowing, WhatCannotBeUsedIsRefusedByName) {
  BorrowedVulkanDevice wrong = lent_;
  wrong.queue_family = 99;
  expect_error(ErrorCode::InvalidArgument, "queue family 99", [&] { VulkanContext{wrong}; });
  expect_error(ErrorCode::InvalidArgument, "null", [] { VulkanContext{BorrowedVulkanDevice()}; });
  const auto context = std::make_shared<VulkanContext>(0);
  expect_error(ErrorCode::InvalidArgument, "compile_workers", [&] {
    open(context, {.provider_options = {{"compile_workers", "2"}}});
  });
  EXPECT_EQ(run(open(context)).values<float>()[0], 2);
}

}  // namespace
}  // namespace whimbrel
