// Fails each allocation in turn: once, and then together with all that follow it.
#include "memory/shortage.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <random>

#include "onnx_writer.h"
#include "whimbrel/error.h"
#include "whimbrel/session.h"
#include "whimbrel/whimbrel.h"

namespace whimbrel {
namespace {

using namespace onnx;
using enum ElementType;

struct Subject {
  std::string name;
  std::string file;
  Inputs inputs;
  SessionOptions options = {.intra_op_threads = 1};

  Session load() const { return Session::from_bytes(bytes(file), options); }
};

Tensor ramp(const Shape& shape) {
  Tensor tensor(Float32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<float>()[i] = static_cast<float>(i * 7 % 11 - 5) / 16;
  return tensor;
}

std::string ints(const std::string& name, const std::vector<int64_t>& values) {
  return initializer(name, Tensor::from({static_cast<int64_t>(values.size())}, values));
}

std::string list(const std::string& name, const std::vector<int64_t>& values) {
  std::string fields = field(1, name);
  for (const int64_t value : values) fields += field(8, value);
  return field(5, fields);
}

Subject convolution() {
  return {"Convolution",
          model(input("x", Float32, {-1, 16, 8, 8}) + initializer("w", ramp({16, 16, 3, 3})) +
                node("Conv", {"x", "w"}, "c", list("pads", {1, 1, 1, 1})) + node("Relu", {"c"}, "r") +
                node("MaxPool", {"r"}, "y", list("kernel_shape", {2, 2})) + output("y")),
          {{"x", ramp({1, 16, 8, 8})}}};
}

Subject attention() {
  return {"Attention",
          model(input("x", Float32, {1, 2, -1, 8}) + initializer("w", ramp({8, 8})) + initializer("g", ramp({8})) +
                node("Neg", {"w"}, "folded") + node("MatMul", {"x", "folded"}, "q") +
                node("Transpose", {"x"}, "k", list("perm", {0, 1, 3, 2})) + node("MatMul", {"q", "k"}, "s") +
                node("Softmax", {"s"}, "p") + node("MatMul", {"p", "x"}, "a") +
                node("LayerNormalization", {"a", "g"}, "n") + node("Shape", {"x"}, "shape") +
                node("Reshape", {"n", "shape"}, "y") + output("y")),
          {{"x", ramp({1, 2, 5, 8})}}};
}

Subject quantized() {
  Tensor codes(Int8, {16, 4});
  for (int i = 0; i < codes.size(); ++i) codes.data<int8_t>()[i] = static_cast<int8_t>(i - 30);
  return {"Quantized",
          model(input("x", Float32, {-1, 16}) + initializer("codes", codes) +
                initializer("scale", Tensor::from<float>({}, {0.0625})) + node("QuantizeLinear", {"x", "scale"}, "q") +
                node("DequantizeLinear", {"q", "scale"}, "a") + node("DequantizeLinear", {"codes", "scale"}, "w") +
                node("MatMul", {"a", "w"}, "y") + output("y")),
          {{"x", ramp({3, 16})}}};
}

// Its strings, and a shape of rank 7, are too long to be kept in place.
Subject control_flow() {
  const std::string choice = graph_attribute("then_branch", node("StringConcat", {"x", "x"}, "t") + output("t")) +
                             graph_attribute("else_branch", node("Identity", {"x"}, "e") + output("e"));
  const std::string body = input("i", Int64, {}) + input("go", Bool, {}) + field(11, field(1, "some")) +
                           node("Cast", {"i"}, "later", attribute("to", 9)) + node("If", {"later"}, "item", choice) +
                           node("SequenceInsert", {"some", "item"}, "more") + output("go") + output("more");
  const Shape shape{1, 1, 1, 1, 1, 1, 1};
  return {"ControlFlow",
          model(input("x", String, shape) + ints("turns", {3}) + node("SequenceConstruct", {"x"}, "first") +
                node("Loop", {"turns", "", "first"}, "all", graph_attribute("body", body)) +
                node("ConcatFromSequence", {"all"}, "y", attribute("axis", 0)) + output("y")),
          {{"x", Tensor::from<std::string>(shape, {"a string that needs a block of its own"})}}};
}

// Its weights and its arena have pages of their own.
Subject threads() {
  return {"Threads",
          model(input("x", Float32, {-1, 256}) + initializer("w", ramp({256, 256})) + node("MatMul", {"x", "w"}, "a") +
                node("Softmax", {"x"}, "b") + node("Add", {"a", "b"}, "y") + output("y")),
          {{"x", ramp({96, 256})}},
          {.intra_op_threads = 3, .inter_op_threads = 2, .private_thread_pool = true, .dedicated_run_threads = true}};
}

// A load that is short of memory may leave a constant unfolded, and then round otherwise.
void expect_same(const std::vector<Value>& actual, const std::vector<Value>& expected) {
  ASSERT_EQ(actual.size(), 1);
  const Tensor& given = actual[0].tensor();
  const Tensor& wanted = expected[0].tensor();
  ASSERT_EQ(given.shape(), wanted.shape());
  const auto near = [](float a, float b) { return std::abs(a - b) <= 1e-5F; };
  EXPECT_TRUE(given.type() == String ? std::ranges::equal(given.values<std::string>(), wanted.values<std::string>())
                                     : std::ranges::equal(given.values<float>(), wanted.values<float>(), near));
}

// Runs its argument in the shortage, and says whether that succeeded. The only error allowed is OutOfMemory.
using Squeeze = std::function<bool(const std::function<void()>&)>;

// Repeats the trial until the shortage comes too late to strike. Each must give back all that it takes.
void sweep(const std::function<void(const Squeeze&)>& trial, bool keeps_nothing = true) {
  int64_t granted = 0;
  bool lasts = false;
  int failures = 0;
  const Squeeze squeeze = [&](const std::function<void()>& action) {
    try {
      const Shortage shortage(granted, lasts);
      action();
      return true;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::OutOfMemory) << error.what();
      ++failures;
      return false;
    }
  };
  for (const bool lasting : {false, true}) {
    lasts = lasting;
    granted = 0;
    do {
      const Holdings before = holdings();
      trial(squeeze);
      const Holdings after = holdings();
      if (keeps_nothing) {
        EXPECT_EQ(std::pair(after.blocks, after.pages), std::pair(before.blocks, before.pages));
      }
      ASSERT_FALSE(testing::Test::HasFailure()) << "with " << granted << " allocations granted, lasting: " << lasts;
      ++granted;
    } while (Shortage::has_struck());
  }
  EXPECT_GT(failures, 0);
}

// It comes first, while the tables that stay for the life of the process are still to be made.
TEST(Shortage, TheFirstLoadOfAProcessCanBeRepeated) {
  const Subject subject{
      "", model(input("x", Float32, {2}) + node("Identity", {"x"}, "y") + output("y")), {{"x", ramp({2})}}};
  sweep([&](const Squeeze& squeeze) { squeeze([&] { subject.load().run(subject.inputs); }); }, false);
  expect_same(subject.load().run(subject.inputs), {ramp({2})});
}

class ShortageIn : public testing::TestWithParam<Subject (*)()> {
 protected:
  ShortageIn() { subject_.options.trim_on_release = false; }

  Subject subject_ = GetParam()();
  const std::vector<Value> expected_ = subject_.load().run(subject_.inputs);
};

TEST_P(ShortageIn, ALoadFailsOrGivesASessionThatIsRight) {
  sweep([&](const Squeeze& squeeze) {
    std::optional<Session> session;
    if (squeeze([&] { session = subject_.load(); })) expect_same(session->run(subject_.inputs), expected_);
  });
  expect_same(subject_.load().run(subject_.inputs), expected_);
}

TEST_P(ShortageIn, ARunFailsOrIsRightAndTheNextIsRight) {
  for (const bool is_warm : {false, true}) {
    sweep([&](const Squeeze& squeeze) {
      const Session session = subject_.load();
      if (is_warm) session.run(subject_.inputs);
      std::vector<Value> results;
      if (squeeze([&] { results = session.run(subject_.inputs); })) expect_same(results, expected_);
      expect_same(session.run(subject_.inputs), expected_);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Models, ShortageIn, testing::Values(convolution, attention, quantized, control_flow, threads),
                         [](const auto& info) { return info.param().name; });

// A session on a file, whose weight is large enough to be read from the mapping.
class ShortageOnAFile : public testing::Test {
 protected:
  ShortageOnAFile() {
    std::ofstream(path_, std::ios::binary) << model(input("x", Float32, {1, 256}) + initializer("w", ramp({256, 128})) +
                                                    node("MatMul", {"x", "w"}, "y") + output("y"));
    expected_ = Session(path_, options_).run(inputs_);
  }
  ~ShortageOnAFile() override { std::filesystem::remove(path_); }

  const std::filesystem::path path_ = testing::TempDir() + "whimbrel-" + std::to_string(std::random_device()());
  const Inputs inputs_{{"x", ramp({1, 256})}};
  SessionOptions options_{.intra_op_threads = 1, .trim_on_release = false, .compute_sha256 = false};
  std::vector<Value> expected_;
};

TEST_F(ShortageOnAFile, EachModeOfLoadingFailsOrIsRight) {
  const int64_t refused = holdings().mappings_refused;
  options_.io = {.threads = 2, .block_bytes = 32 << 10};
  for (const LoadMode mode : {LoadMode::Default, LoadMode::Copy, LoadMode::Mapped}) {
    options_.load_mode = mode;
    sweep([&](const Squeeze& squeeze) {
      std::vector<Value> results;
      if (squeeze([&] { results = run_model(path_, inputs_, options_); })) expect_same(results, expected_);
    });
  }
  EXPECT_GT(holdings().mappings_refused, refused);
}

TEST_F(ShortageOnAFile, TheOtherCallsOnASessionLeaveItRight) {
  const OutputBuffers buffers{{"y", Tensor(Float32, {1, 128})}};
  const SessionOptions other{.intra_op_threads = 1, .optimization = OptimizationLevel::None, .trim_on_release = false};
  sweep([&](const Squeeze& squeeze) {
    const Session session(path_, options_);
    squeeze([&] {
      session.run_into(inputs_, buffers);
      session.run_keeping_all(inputs_);
      session.share(other);
      inspect_model(path_, {.infer_shapes = true});
    });
    expect_same(session.run(inputs_), expected_);
  });
}

TEST_F(ShortageOnAFile, TheCInterfaceReturnsTheStatusAndNoHandle) {
  const whimbrel_session_options options{.size = sizeof(options), .intra_op_threads = 1};
  const Tensor& x = inputs_[0].second.tensor();
  const char* name = "x";
  whimbrel_fail(WHIMBREL_OK, std::string(1000, ' ').c_str());  // The thread keeps the room for its last message.
  sweep([&](const Squeeze& squeeze) {
    whimbrel_session* session = nullptr;
    whimbrel_tensor* in = nullptr;
    whimbrel_tensor* out = nullptr;
    whimbrel_status status = WHIMBREL_OK;
    const auto run = [&] { return whimbrel_session_run(session, &name, &in, 1, nullptr, &out, 1, nullptr); };
    const Error short_of_memory(ErrorCode::OutOfMemory, "");
    const bool ran = squeeze([&] {
      status = whimbrel_tensor_create(WHIMBREL_FLOAT32, x.shape().data(), 2, x.raw_data(), x.byte_size(), &in);
      if (status == WHIMBREL_OK) status = whimbrel_session_open(path_.c_str(), &options, &session);
      if (status == WHIMBREL_OK) status = run();
      if (status != WHIMBREL_OK) throw Error(short_of_memory);
    });
    EXPECT_EQ(status, ran ? WHIMBREL_OK : WHIMBREL_OUT_OF_MEMORY) << whimbrel_last_error();
    EXPECT_EQ(out != nullptr, ran);
    if (session != nullptr) {
      ASSERT_EQ(ran ? WHIMBREL_OK : run(), WHIMBREL_OK);
      expect_same({Tensor::view(Float32, {1, 128}, whimbrel_tensor_data(out).data)}, expected_);
    }
    whimbrel_tensor_free(out);
    whimbrel_tensor_free(in);
    whimbrel_session_free(session);
  });
}

}  // namespace
}  // namespace whimbrel
