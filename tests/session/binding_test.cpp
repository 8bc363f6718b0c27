#include <gtest/gtest.h>

#include "expect_error.h"
#include "onnx_writer.h"
#include "whimbrel/whimbrel.hpp"

namespace whimbrel {
namespace {

using namespace onnx;

// next = state + x, and twice = state + state.
Session accumulator(const SessionOptions& options = {}) {
  const std::string file = model(node("Add", {"state", "x"}, "next") + node("Add", {"state", "state"}, "twice") +
                                 input("state", ElementType::Float32, {-1}) + input("x", ElementType::Float32, {-1}) +
                                 output("next") + output("twice"));
  return Session::from_bytes(bytes(file), options);
}

Tensor one(float value) { return Tensor::from<float>({1}, {value}); }
float only(const Value& value) { return value.tensor().values<float>()[0]; }

TEST(Binding, EachOutputIsTheCallersOrTheEngines) {
  const Session session = accumulator();
  const Tensor state = one(1);
  Binding binding(session);
  binding.bind_input("state", state);
  binding.bind_input("x", one(10));
  binding.bind_output("next", state);
  binding.bind_output("twice");
  EXPECT_EQ(binding.outputs()[1].kind(), ValueKind::None);
  session.run_bound(binding);
  const Value first = binding.outputs()[1];
  binding.bind_input("x", one(100));
  session.run_bound(binding);
  EXPECT_EQ(binding.outputs()[0].tensor().raw_data(), state.raw_data());
  EXPECT_EQ(only(state), 111);
  EXPECT_EQ(only(first), 2);
  EXPECT_EQ(only(binding.outputs()[1]), 22);
}

TEST(Binding, AMistakeIsNamedAndLeavesItUsable) {
  const Session session = accumulator();
  Binding binding(session);
  expect_error(ErrorCode::InvalidArgument, "unknown input 'y'", [&] { binding.bind_input("y", one(1)); });
  binding.bind_input("state", one(1));
  binding.bind_input("x", one(2));
  expect_error(ErrorCode::InvalidArgument, "no output is bound", [&] { session.run_bound(binding); });
  binding.bind_output("next", Tensor(ElementType::Float32, {2}));
  expect_error(ErrorCode::InvalidArgument, "its buffer is float32[2]", [&] { session.run_bound(binding); });
  binding.bind_output("next");
  session.run_bound(binding);
  EXPECT_EQ(binding.output_names(), std::vector<std::string>{"next"});
  EXPECT_EQ(only(binding.outputs()[0]), 3);
}

TEST(Tensor, OneOnADeviceSaysSoAndCannotBeReadOrRun) {
  static constexpr Device kDevice{"SomeProvider"};
  const Tensor away = Tensor::on_device(ElementType::Float32, {1}, kDevice, nullptr);
  EXPECT_EQ(away.reshaped({1, 1}).device(), &kDevice);
  EXPECT_EQ(one(1).device(), nullptr);
  const Session session = accumulator();
  expect_error(ErrorCode::InvalidArgument, "SomeProvider", [&] { away.data<float>(); });
  expect_error(ErrorCode::InvalidArgument, "SomeProvider", [&] { away.clone(); });
  expect_error(ErrorCode::InvalidArgument, "SomeProvider", [&] { session.run({{"state", away}, {"x", one(1)}}); });
  expect_error(ErrorCode::InvalidArgument, "SomeProvider", [&] {
    session.run_into({{"state", one(1)}, {"x", one(1)}}, {{"next", away}});
  });
}

TEST(ParallelStats, SerialTasksAreSplitAsUsualAndUseNoWorker) {
  const Session session = accumulator({.intra_op_threads = 8});
  const Tensor large(ElementType::Float32, {1 << 20});
  ParallelStats usual;
  ParallelStats serial;
  EventLog log;
  session.run({{"state", large}, {"x", large}}, {}, {.parallel_stats = &usual});
  session.run({{"state", large}, {"x", large}}, {}, {.events = &log, .parallel_stats = &serial, .serial_tasks = true});
  EXPECT_EQ(serial.loops, 2);
  EXPECT_GE(serial.tasks, 16);
  EXPECT_EQ(serial.tasks, usual.tasks);
  EXPECT_EQ(log[0].tasks + log[1].tasks, serial.tasks);
  EXPECT_TRUE(serial.threads.empty());
  EXPECT_FALSE(usual.threads.empty());
}

}  // namespace
}  // namespace whimbrel
