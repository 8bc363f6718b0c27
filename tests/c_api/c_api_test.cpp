#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <future>
#include <latch>

#include "onnx_writer.h"
#include "whimbrel/whimbrel.h"

namespace whimbrel {
namespace {

using namespace onnx;

template <class T>
using Handle = std::unique_ptr<T, void (*)(T*)>;

void expect_status(whimbrel_status actual, whimbrel_status expected, std::string_view words) {
  EXPECT_EQ(actual, expected);
  EXPECT_NE(std::string_view(whimbrel_last_error()).find(words), std::string_view::npos) << whimbrel_last_error();
}

std::string take(whimbrel_buffer& buffer) {
  std::string text(static_cast<const char*>(buffer.data), buffer.size);
  whimbrel_buffer_free(&buffer);
  EXPECT_EQ(buffer.data, nullptr);
  return text;
}

Handle<whimbrel_session> identity(ElementType type) {
  const std::string file = model(node("Identity", {"x"}, "y") + input("x", type, {-1}) + output("y"));
  whimbrel_session* session = nullptr;
  EXPECT_EQ(whimbrel_session_open_bytes(file.data(), file.size(), nullptr, &session), WHIMBREL_OK);
  return {session, whimbrel_session_free};
}

Handle<whimbrel_tensor> vector_of(int32_t type, int64_t size, const void* data, size_t bytes) {
  whimbrel_tensor* tensor = nullptr;
  EXPECT_EQ(whimbrel_tensor_create(type, &size, 1, data, bytes, &tensor), WHIMBREL_OK);
  return {tensor, whimbrel_tensor_free};
}

whimbrel_status run(const Handle<whimbrel_session>& session, const Handle<whimbrel_tensor>& x, whimbrel_tensor*& y,
                    const whimbrel_run_options* options = nullptr) {
  const char* name = "x";
  whimbrel_tensor* const given = x.get();
  return whimbrel_session_run(session.get(), &name, &given, 1, nullptr, &y, 1, options);
}

TEST(CApi, StringsWithZeroBytesCrossBothWaysAndOutliveTheirSession) {
  std::string text("a\0b", 3);
  const std::array<whimbrel_buffer, 2> texts{{{text.data(), text.size()}, {nullptr, 0}}};
  whimbrel_tensor* y = nullptr;
  ASSERT_EQ(run(identity(ElementType::String), vector_of(WHIMBREL_STRING, 2, texts.data(), sizeof texts), y), 0);
  EXPECT_EQ(std::tuple(whimbrel_tensor_type(y), whimbrel_tensor_rank(y), whimbrel_tensor_shape(y)[0]),
            std::tuple(WHIMBREL_STRING, 1, 2));
  const auto* results = static_cast<const whimbrel_buffer*>(whimbrel_tensor_data(y).data);
  EXPECT_EQ(std::string(static_cast<const char*>(results[0].data), results[0].size), text);
  EXPECT_EQ(results[1].size, 0);
  whimbrel_tensor_free(y);
}

TEST(CApi, EachFailureIsAStatusWithItsCause) {
  whimbrel_session* missing = nullptr;
  expect_status(whimbrel_session_open("absent.onnx", nullptr, &missing), WHIMBREL_INVALID_MODEL, "absent.onnx");
  expect_status(whimbrel_session_open(nullptr, nullptr, &missing), WHIMBREL_INVALID_ARGUMENT, "'path' is null");
  whimbrel_tensor* y = nullptr;
  const int64_t size = 3;
  expect_status(whimbrel_tensor_view(WHIMBREL_FLOAT32, &size, 1, &size, 8, &y), WHIMBREL_INVALID_ARGUMENT, "12 bytes");
  expect_status(whimbrel_tensor_create(999, &size, 1, nullptr, 0, &y), WHIMBREL_INVALID_ARGUMENT, "type");

  const auto session = identity(ElementType::Float32);
  const auto x = vector_of(WHIMBREL_FLOAT32, 3, nullptr, 0);
  expect_status(run(session, vector_of(WHIMBREL_INT64, 3, nullptr, 0), y), WHIMBREL_INVALID_ARGUMENT, "int64");
  whimbrel_stop* stop = nullptr;
  ASSERT_EQ(whimbrel_stop_create(&stop), WHIMBREL_OK);
  whimbrel_stop_request(stop);
  const whimbrel_run_options options{.size = sizeof options, .stop = stop};
  expect_status(run(session, x, y, &options), WHIMBREL_CANCELLED, "cancelled");
  whimbrel_stop_free(stop);
  whimbrel_session_close(session.get());
  expect_status(run(session, x, y), WHIMBREL_CLOSED, "closed");
  EXPECT_EQ(y, nullptr);
}

TEST(CApi, AnOlderStructGetsDefaultsAndANewerOneIsTakenOnlyIfItAsksForNothingNew) {
  EXPECT_EQ(whimbrel_abi_version(), WHIMBREL_ABI_VERSION);
  struct {
    whimbrel_session_options known{.intra_op_threads = 3};
    int64_t future = 0;
  } options;
  const auto original = identity(ElementType::Float32);
  const auto diagnose = [&](size_t size) -> std::string {
    options.known.size = size;
    whimbrel_session* shared = nullptr;
    if (whimbrel_session_share(original.get(), &options.known, &shared) != WHIMBREL_OK) return "refused";
    whimbrel_buffer json{};
    EXPECT_EQ(whimbrel_session_diagnostics(shared, &json), WHIMBREL_OK);
    whimbrel_session_free(shared);
    return take(json);
  };
  const std::string three = diagnose(sizeof options.known);
  EXPECT_NE(three.find("\"intra_op_threads\":3"), std::string::npos) << three;
  EXPECT_EQ(diagnose(sizeof options), three);
  options.future = 1;
  EXPECT_EQ(diagnose(sizeof options), "refused");
  EXPECT_EQ(diagnose(0), "refused");
  options.known.intra_op_threads = -1;
  EXPECT_NE(diagnose(offsetof(whimbrel_session_options, intra_op_threads)), "refused");
}

TEST(CApi, APrecisionIsGivenOrRefusedByName) {
  const auto original = identity(ElementType::Float32);
  const auto share = [&](const char* provider, const char* precision) {
    const whimbrel_session_options options{.size = sizeof options, .provider = provider, .precision = precision};
    whimbrel_session* shared = nullptr;
    const whimbrel_status status = whimbrel_session_share(original.get(), &options, &shared);
    whimbrel_session_free(shared);
    return status;
  };
  EXPECT_EQ(share("cpu", "fp32"), WHIMBREL_OK);
  EXPECT_EQ(share("cpu", "fp8"), WHIMBREL_INVALID_ARGUMENT);
  EXPECT_EQ(share("cpu", "fp16"), WHIMBREL_PROVIDER_UNAVAILABLE);
  EXPECT_EQ(share("vulkan", "bf16"), WHIMBREL_PROVIDER_UNAVAILABLE);
  EXPECT_NE(std::string(whimbrel_last_error()).find("has no precision bf16"), std::string::npos);
}

// Echoes a request. "fail" loses the device in generation 0, and "hold" stays until it is cancelled.
struct Echo {
  std::atomic<int> created{0};
  std::atomic<int> destroyed{0};
  std::atomic<int> released{0};
  std::latch holding{1};

  whimbrel_pool_callbacks callbacks() {
    return {.size = sizeof(whimbrel_pool_callbacks),
            .user = this,
            .create = [](void* user, int32_t, int64_t generation, int32_t, const whimbrel_stop*,
                         void** instance) -> whimbrel_status {
              ++static_cast<Echo*>(user)->created;
              *instance = new int64_t(generation);
              return WHIMBREL_OK;
            },
            .execute = [](void* user, void* instance, const void* request, size_t bytes, const whimbrel_stop* stop,
                          whimbrel_buffer* response) -> whimbrel_status {
              const std::string_view text(static_cast<const char*>(request), bytes);
              if (text == "fail" && *static_cast<int64_t*>(instance) == 0)
                return whimbrel_fail(WHIMBREL_DEVICE_ERROR, "lost");
              if (text == "own") return whimbrel_fail(1000, "a status of the caller's");
              if (text == "hold") {
                static_cast<Echo*>(user)->holding.count_down();
                while (whimbrel_stop_requested(stop) == 0) std::this_thread::yield();
                return whimbrel_fail(WHIMBREL_CANCELLED, "stopped");
              }
              *response = {std::memcpy(new char[bytes], request, bytes), bytes};
              return WHIMBREL_OK;
            },
            .destroy =
                [](void* user, void* instance) {
                  ++static_cast<Echo*>(user)->destroyed;
                  delete static_cast<int64_t*>(instance);
                },
            .release_response =
                [](void* user, void*, whimbrel_buffer response) {
                  ++static_cast<Echo*>(user)->released;
                  std::memset(response.data, 0, response.size);
                  delete[] static_cast<char*>(response.data);
                }};
  }
};

TEST(CApi, ThePoolCopiesResponsesRebuildsCancelsAndCloses) {
  Echo echo;
  const whimbrel_pool_callbacks callbacks = echo.callbacks();
  whimbrel_pool* pool = nullptr;
  const whimbrel_pool_options impossible{.size = sizeof impossible, .queue_capacity = -1};
  expect_status(whimbrel_pool_create(&callbacks, &impossible, &pool), WHIMBREL_INVALID_ARGUMENT, "queue_capacity");
  ASSERT_EQ(whimbrel_pool_create(&callbacks, nullptr, &pool), WHIMBREL_OK);
  whimbrel_buffer response{};
  ASSERT_EQ(whimbrel_pool_run(pool, "fail", 4, nullptr, &response), WHIMBREL_OK);
  EXPECT_EQ(take(response), "fail");
  expect_status(whimbrel_pool_run(pool, "own", 3, nullptr, &response), 1000, "of the caller's");
  ASSERT_EQ(whimbrel_pool_diagnostics(pool, &response), WHIMBREL_OK);
  EXPECT_NE(take(response).find("\"recoveries\":1"), std::string::npos);

  whimbrel_stop* stop = nullptr;
  ASSERT_EQ(whimbrel_stop_create(&stop), WHIMBREL_OK);
  const whimbrel_run_options options{.size = sizeof options, .stop = stop};
  auto held = std::async(std::launch::async, [&] { return whimbrel_pool_run(pool, "hold", 4, &options, &response); });
  echo.holding.wait();
  whimbrel_stop_request(stop);
  EXPECT_EQ(held.get(), WHIMBREL_CANCELLED);
  whimbrel_stop_free(stop);

  whimbrel_pool_close(pool);
  expect_status(whimbrel_pool_run(pool, "late", 4, nullptr, &response), WHIMBREL_CLOSED, "closed");
  whimbrel_pool_free(pool);
  EXPECT_EQ(std::tuple(echo.created.load(), echo.destroyed.load(), echo.released.load()), std::tuple(2, 2, 1));
}

}  // namespace
}  // namespace whimbrel
