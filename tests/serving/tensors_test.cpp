#include <gtest/gtest.h>

#include <fstream>
#include <latch>

#include "onnx_writer.h"
#include "serving/staging.h"
#include "whimbrel/whimbrel.hpp"

namespace whimbrel {
namespace {

using namespace onnx;
using namespace std::chrono_literals;

// y = table[ids], where the table is 10, 11, 12 and so on from `first`.
std::string lookup(float first = 10) {
  const Tensor table = Tensor::from({4}, std::vector<float>{first, first + 1, first + 2, first + 3});
  return model(node("Gather", {"table", "ids"}, "y") + initializer("table", table) +
               input("ids", ElementType::Int64, {-1, -1}) + output("y"));
}

Inputs ids(const std::vector<int64_t>& values) { return {{"ids", Tensor::from({1, std::ssize(values)}, values)}}; }

template <class T>
std::vector<T> values_of(const Value& value) {
  return {value.tensor().values<T>().begin(), value.tensor().values<T>().end()};
}

TEST(TensorBatcher, ItPadsStacksSplitsAndUnpadsAndABadRequestFailsAlone) {
  const Session session = Session::from_bytes(bytes(lookup()));
  std::vector<std::vector<int64_t>> seen;
  const auto execute = [&](const Inputs& inputs, auto) {
    seen.push_back(values_of<int64_t>(inputs[0].second));
    return session.run(inputs);
  };
  TensorBatcher batcher(session, {{.max_rows = 2, .max_wait = 1h}, {{"ids", 3}}, execute});
  const auto pair = [&](const Inputs& first, const Inputs& second) {
    seen.clear();
    auto results = std::pair{batcher.submit(first), batcher.submit(second)};
    results.second.wait();
    return results;
  };
  auto good = pair(ids({2}), ids({1, 0, 2}));
  EXPECT_EQ(seen, (std::vector<std::vector<int64_t>>{{2, 3, 3, 1, 0, 2}}));
  EXPECT_EQ(values_of<float>(good.first.get()[0]), (std::vector<float>{12}));
  EXPECT_EQ(values_of<float>(good.second.get()[0]), (std::vector<float>{11, 10, 12}));

  auto mixed = pair(ids({99}), ids({1, 1}));
  expect_failure(ErrorCode::InvalidArgument, "99", mixed.first);
  EXPECT_EQ(values_of<float>(mixed.second.get()[0]), (std::vector<float>{11, 11}));
}

TEST(TensorBatcher, ACallerThatHasCancelledMayFreeWhatItLent) {
  const Session session = Session::from_bytes(bytes(lookup()));
  std::latch started(1);
  std::latch freed(1);
  std::vector<int64_t> seen;
  const auto execute = [&](const Inputs& inputs, auto) {
    started.count_down();
    freed.wait();
    seen = values_of<int64_t>(inputs[0].second);
    return session.run(inputs);
  };
  TensorBatcher batcher(session, {.batching = {.max_rows = 1}, .execute = execute});
  std::vector<int64_t> lent{2, 1};
  std::stop_source stop;
  auto result = batcher.submit({{"ids", Tensor::view(ElementType::Int64, {1, 2}, lent.data())}}, {stop.get_token()});
  started.wait();
  stop.request_stop();
  expect_failure(ErrorCode::Cancelled, "", result);
  std::ranges::fill(lent, 0);
  freed.count_down();
  batcher.close();
  EXPECT_EQ(seen, (std::vector<int64_t>{2, 1}));
}

TEST(SessionPool, TheHookFollowsTheBaselineAndARebuildIgnoresAChangedFile) {
  const std::filesystem::path path = std::filesystem::path(testing::TempDir()) / ("pool" + std::to_string(getpid()));
  std::ofstream(path, std::ios::binary) << lookup();
  std::vector<int64_t> generations;
  const auto configure = [&](SessionOptions& options, const InstanceContext& context) {
    EXPECT_EQ(std::tuple(options.intra_op_threads, options.inter_op_threads, options.optimization),
              std::tuple(context.threads, 1, SessionOptions().optimization));
    generations.push_back(context.generation);
    options.intra_op_threads = 1;
  };
  bool broken = true;
  const auto execute = [&](Session& session, const int64_t& id, const std::stop_token& stop) {
    EXPECT_EQ(session.intra_op_threads(), 1);
    if (std::exchange(broken, false)) throw Error(ErrorCode::DeviceError, "lost");
    return values_of<float>(session.run(ids({id}), {}, {.stop_token = stop})[0])[0];
  };
  InstancePool<int64_t, float> pool(path, execute, {.threads_per_instance = 3}, configure);
  std::ofstream(path, std::ios::binary) << lookup(50);
  EXPECT_EQ(pool.run(2), 12);
  EXPECT_EQ(generations, (std::vector<int64_t>{0, 1}));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace whimbrel
