#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>

#include "expect_error.h"
#include "onnx_writer.h"
#include "whimbrel/whimbrel.hpp"

namespace whimbrel {
namespace {

using namespace onnx;
constexpr auto kFloat = ElementType::Float32;

Tensor filled(const Shape& shape, float value) {
  return Tensor::from(shape, std::vector<float>(element_count(shape), value));
}
float last_of(const Value& value) { return value.tensor().values<float>().back(); }

// y = relu(x * w) + x, where w is all ones.
std::string layer(int64_t width) {
  return model(node("MatMul", {"x", "w"}, "product") + node("Relu", {"product"}, "active") +
               node("Add", {"active", "x"}, "y") + initializer("w", filled({width, width}, 1)) +
               input("x", kFloat, {-1, width}) + output("y"));
}

std::string custom_model(const std::string& more = {}) {
  return model(node("Mine", {"x"}, "y", domain("test") + more) + input("x", kFloat, {-1}) + output("y"));
}

SessionOptions with_kernel(const Kernel& kernel) {
  return {.custom_operators = {{"test", "Mine", [=](const KernelNode&) { return kernel; }}}};
}

class CountingAllocator final : public Allocator {
 public:
  void* allocate(size_t bytes, size_t alignment) override {
    if (++calls == failing_call) return nullptr;
    ++live;
    return ::operator new (bytes, std::align_val_t{alignment});
  }
  void deallocate(void* data, size_t /*bytes*/, size_t alignment) noexcept override {
    --live;
    ::operator delete (data, std::align_val_t{alignment});
  }

  std::atomic<int> calls{0};
  std::atomic<int> live{0};
  int failing_call = -1;
};

TEST(Session, ConcurrentRunsOfDifferentShapesEachGetTheirOwnResult) {
  const Session session = Session::from_bytes(bytes(layer(128)), {.intra_op_threads = 2});
  std::latch start(4);
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 4; ++caller) {
    callers.emplace_back([&, caller] {
      start.arrive_and_wait();
      for (int64_t rows = 1; rows < 60; rows += 7) {
        const auto x = static_cast<float>(caller);
        const auto results = session.run({{"x", filled({rows, 128}, x)}}, {caller % 2 == 0 ? "y" : "product"});
        EXPECT_EQ(results[0].tensor().shape(), (Shape{rows, 128}));
        EXPECT_EQ(last_of(results[0]), caller % 2 == 0 ? 129 * x : 128 * x);
      }
    });
  }
}

TEST(Session, ResultsOutliveTheSessionAndItsBytes) {
  const std::vector<Value> results = Session::from_bytes(bytes(layer(4))).run({{"x", filled({1, 4}, 2)}});
  EXPECT_EQ(last_of(results[0]), 10);
}

TEST(Session, AWarmRunAllocatesOnlyItsOutputs) {
  const auto allocator = std::make_shared<CountingAllocator>();
  {
    const Session session = Session::from_bytes(bytes(layer(64)), {.allocator = allocator});
    const Inputs inputs{{"x", filled({500, 64}, 1)}};
    for (int run = 0; run < 2; ++run) session.run(inputs);
    const int before = allocator->calls;
    session.run(inputs);
    EXPECT_EQ(allocator->calls - before, 1);
  }
  EXPECT_EQ(allocator->live, 0);
}

TEST(Session, AFailedAllocationIsOutOfMemoryAndTheNextRunIsRight) {
  for (const int failing_call : {1, 2}) {
    const auto allocator = std::make_shared<CountingAllocator>();
    allocator->failing_call = failing_call;
    const Session session = Session::from_bytes(bytes(layer(8)), {.allocator = allocator});
    const Inputs inputs{{"x", filled({2, 8}, 1)}};
    expect_error(ErrorCode::OutOfMemory, "could not allocate", [&] { session.run(inputs); });
    EXPECT_EQ(last_of(session.run(inputs)[0]), 9);
  }
}

TEST(Session, AValueBetweenNodesNeedsBytesThatWereKept) {
  const auto large = std::make_shared<const std::string>(layer(600));
  const Inputs inputs{{"x", filled({1, 600}, 1)}};
  expect_error(ErrorCode::InvalidArgument, "keep_model",
               [&] { Session::from_bytes(bytes(*large)).run(inputs, {"product"}); });
  EXPECT_EQ(last_of(Session::from_bytes(bytes(*large), {}, large).run(inputs, {"product"})[0]), 600);
  EXPECT_EQ(last_of(Session::from_bytes(bytes(layer(600)), {.keep_model = true}).run(inputs, {"product"})[0]), 600);
}

TEST(Session, AStopFromAnotherThreadCancelsARunUnderWay) {
  std::latch running(1);
  std::latch stopped(1);
  const Session session = Session::from_bytes(bytes(custom_model()), with_kernel([&](KernelCall& call) {
                                                if (!running.try_wait()) running.count_down();
                                                stopped.wait();
                                                return call.inputs();
                                              }));
  std::stop_source stop;
  const std::jthread stopper([&] {
    running.wait();
    stop.request_stop();
    stopped.count_down();
  });
  const Inputs inputs{{"x", filled({1}, 3)}};
  expect_error(ErrorCode::Cancelled, "cancelled", [&] { session.run(inputs, {}, {.stop_token = stop.get_token()}); });
  EXPECT_EQ(last_of(session.run(inputs)[0]), 3);
}

TEST(Session, RunsRacingWithCancelAndCloseEachEndInOneOfThreeWays) {
  const std::string wide = layer(64);
  for (int round = 0; round < 24; ++round) {
    const Session session = Session::from_bytes(bytes(wide), {.intra_op_threads = 2,
                                                              .inter_op_threads = 1 + round % 2,
                                                              .private_thread_pool = round % 3 == 0,
                                                              .dedicated_run_threads = round % 4 >= 2,
                                                              .capture_placement = true});
    std::stop_source stop;
    std::latch warm(3);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 3; ++caller) {
      callers.emplace_back([&, caller] {
        const Inputs inputs{{"x", filled({40, 64}, 1)}};
        EXPECT_EQ(last_of(session.run(inputs)[0]), 65);
        warm.count_down();
        try {
          for (;;)
            EXPECT_EQ(
                last_of(session.run(inputs, {}, {.stop_token = caller == 0 ? std::stop_token() : stop.get_token()})[0]),
                65);
        } catch (const Error& error) {
          EXPECT_TRUE(error.code() == ErrorCode::Closed || (caller > 0 && error.code() == ErrorCode::Cancelled));
        }
      });
    }
    warm.wait();
    EXPECT_NE(session.diagnostics().find("product_node"), std::string::npos);
    stop.request_stop();
    session.close();
  }
}

TEST(Session, BranchesSideBySideGiveTheResultOfRunningInOrder) {
  std::string nodes = node("Neg", {"x"}, "shared");
  std::vector<std::string> ends;
  for (const char* op : {"Abs", "Relu", "Exp", "Sin"}) {
    ends.push_back(op);
    nodes += node(op, {"shared"}, ends.back() + "1") + node("Add", {ends.back() + "1", "shared"}, ends.back());
  }
  const std::string graph = model(nodes + node("Sum", ends, "y") + input("x", kFloat, {-1}) + output("y"));
  const Inputs inputs{{"x", filled({40000}, 0.5)}};
  const float expected = last_of(Session::from_bytes(bytes(graph)).run(inputs)[0]);
  const Session session = Session::from_bytes(bytes(graph), {.inter_op_threads = 3});
  for (int run = 0; run < 20; ++run) EXPECT_EQ(last_of(session.run(inputs)[0]), expected);
}

TEST(Session, AResultIsMadeStraightInTheCallersBuffer) {
  const auto allocator = std::make_shared<CountingAllocator>();
  const Session session = Session::from_bytes(bytes(layer(8)), {.allocator = allocator});
  const Inputs inputs{{"x", filled({2, 8}, 1)}};
  session.run(inputs);
  const int before = allocator->calls;
  const Tensor buffer(kFloat, {2, 8});
  session.run_into(inputs, {{"y", buffer}});
  EXPECT_EQ(last_of(buffer), 9);
  EXPECT_EQ(allocator->calls, before);
}

TEST(Session, HeadersOfAnotherVersionAreRefused) {
  expect_error(ErrorCode::RuntimeUnavailable, "Whimbrel 9.9.9, but the library is version " WHIMBREL_VERSION,
               [] { Session::from_bytes(bytes(layer(1)), {.header_version = "9.9.9"}); });
}

TEST(CustomKernel, RunsAGraphAttributeThatWasPreparedOnce) {
  const std::string body = node("Add", {"v", "x"}, "sum") + input("v", kFloat, {-1}) + output("sum");
  int made = 0;
  const CustomOperator repeat{"test", "Mine", [&](const KernelNode& node) -> Kernel {
                                ++made;
                                return [graph = std::get<PreparedGraph>(node.attributes.at("body")),
                                        times = std::get<int64_t>(node.attributes.at("times"))](KernelCall& call) {
                                  std::vector<Value> values = call.inputs();
                                  for (int64_t i = 0; i < times; ++i) values = call.run(graph, std::move(values));
                                  return values;
                                };
                              }};
  const Session session = Session::from_bytes(
      bytes(custom_model(graph_attribute("body", body) + attribute("times", 4))), {.custom_operators = {repeat}});
  for (const float x : {1.0F, 2.0F}) EXPECT_EQ(last_of(session.run({{"x", filled({3}, x)}})[0]), 5 * x);
  EXPECT_EQ(made, 1);
}

TEST(CustomKernel, AnOutputFromOutsideTheAllocatorIsRefusedUnlessTheCheckIsOff) {
  SessionOptions options = with_kernel([](KernelCall&) { return std::vector<Value>{filled({2}, 7)}; });
  options.allocator = std::make_shared<CountingAllocator>();
  const auto run = [&] { return Session::from_bytes(bytes(custom_model()), options).run({{"x", filled({1}, 0)}}); };
  expect_error(ErrorCode::InvalidArgument, "node 'y_node' (test.Mine): output 0 did not come from", run);
  options.check_allocator = false;
  EXPECT_EQ(last_of(run()[0]), 7);
}

}  // namespace
}  // namespace whimbrel
