#include "whimbrel/run_node.h"

#include <gtest/gtest.h>

#include "expect_error.h"

namespace whimbrel {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

Floats floats_of(const Value& value) {
  return {value.tensor().values<float>().begin(), value.tensor().values<float>().end()};
}

TEST(RunNode, ItTakesEachKindOfAttribute) {
  const Tensor x = Tensor::from({2, 2}, Floats{-2, 4, 6, 8});
  EXPECT_EQ(floats_of(run_node({"LeakyRelu", {{"alpha", 0.5F}}}, {x})[0]), (Floats{-1, 4, 6, 8}));
  EXPECT_EQ(floats_of(run_node({"Transpose", {{"perm", Integers{1, 0}}}}, {x})[0]), (Floats{-2, 6, 4, 8}));
  EXPECT_EQ(floats_of(run_node({"Einsum", {{"equation", std::string("ii->i")}}}, {x})[0]), (Floats{-2, 8}));
  EXPECT_EQ(floats_of(run_node({"Split", {{"num_outputs", int64_t{2}}}, 2}, {x})[1]), (Floats{6, 8}));
  EXPECT_EQ(floats_of(run_node({"Constant", {{"value", x}}}, {})[0]), floats_of(x));
  const SingleNode scaler{"Scaler", {{"offset", Floats{2}}, {"scale", Floats{0.5}}}, 1, "ai.onnx.ml"};
  EXPECT_EQ(floats_of(run_node(scaler, {x})[0]), (Floats{-2, 1, 2, 3}));
}

TEST(RunNode, ItTakesOmittedInputsSequencesAndOldOpsets) {
  const Tensor x = Tensor::from({2}, Floats{1, 5});
  EXPECT_EQ(floats_of(run_node({"Clip"}, {x, Value(), Tensor::from({}, Floats{3})})[0]), (Floats{1, 3}));
  EXPECT_EQ(floats_of(run_node({.type = "Clip", .attributes = {{"min", 2.0F}}, .opset = 6}, {x})[0]), (Floats{2, 5}));
  EXPECT_EQ(floats_of(run_node({"ConcatFromSequence", {{"axis", int64_t{0}}}}, {Value::sequence({x, x})})[0]),
            (Floats{1, 5, 1, 5}));
  expect_error(ErrorCode::UnsupportedOperator, "Nothing", [&] { run_node({"Nothing"}, {x}); });
}

}  // namespace
}  // namespace whimbrel
