#include <gtest/gtest.h>

#include <random>

#include "expect_error.h"
#include "model/onnx/build_graph.h"
#include "model/onnx/model_reader.h"
#include "onnx_writer.h"

namespace whimbrel {
namespace {

using namespace onnx;

std::string sample() {
  const std::string branch = node("Neg", {"late"}, "inner") + output("inner");
  return model(node("If", {"c"}, "y", graph_attribute("then_branch", branch) + graph_attribute("else_branch", branch)) +
               node("Add", {"x", "w"}, "late") + initializer("w", Tensor::from<float>({2}, {1, 2})) +
               input("x", ElementType::Float32, {-1, 2}) + input("c", ElementType::Bool, {}) + output("y"));
}

// The copy has no spare capacity, so the address sanitizer sees any read past its end.
std::unique_ptr<Graph> load(const std::string& text) {
  const std::vector<std::byte> copy(bytes(text).begin(), bytes(text).end());
  const SessionOptions options;
  ModelFiles files(copy, options);
  return build_graph(read_model(files), {}, {});
}

TEST(Reader, ANodeComesAfterTheValuesThatItsSubgraphsCapture) {
  const auto graph = load(sample());
  EXPECT_EQ(graph->nodes().front().op, "Add");
  const Node& owner = graph->nodes().back();
  ASSERT_EQ(owner.captures, 1);
  EXPECT_EQ(owner.inputs().back()->name, "late");
}

TEST(Reader, EveryTruncationIsAnInvalidModel) {
  const std::string whole = sample();
  for (size_t length = 0; length < whole.size(); ++length) {
    expect_error(ErrorCode::InvalidModel, length == 0 ? "empty" : "truncated", [&] { load(whole.substr(0, length)); });
  }
}

TEST(Reader, ADamagedModelLoadsOrIsRefusedAsInvalid) {
  std::mt19937 random(2);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = sample();
    for (int i = 0; i <= round % 3; ++i) damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      load(damaged);
    } catch (const Error& error) {
      EXPECT_TRUE(error.code() == ErrorCode::InvalidModel || error.code() == ErrorCode::LimitExceeded) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Dim, PolynomialsCompareAndDivideExactly) {
  Symbols symbols;
  const Dim batch = symbols.fresh("batch");
  const Dim length = symbols.fresh("length");
  EXPECT_TRUE(batch * length * 384 / (length * 32 * batch) == 12);
  EXPECT_TRUE((length + 1) * 2 - length == length + 2);
  EXPECT_TRUE((length + 1) / 2 == (1 + length) / 2);
  EXPECT_FALSE(length == symbols.fresh("length"));
  EXPECT_FALSE(Dim::unknown() == Dim::unknown());
  EXPECT_TRUE(((length - 3) / 2).is_unknown());
  EXPECT_EQ(to_string(batch * 12 + 1), "12*batch+1");
  expect_error(ErrorCode::LimitExceeded, "overflows", [] { return Dim(INT64_MAX) + 1; });
}

}  // namespace
}  // namespace whimbrel
