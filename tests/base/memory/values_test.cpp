#include <gtest/gtest.h>

#include "expect_error.h"
#include "whimbrel/value.h"

namespace whimbrel {
namespace {

TEST(Shape, GrowsPastItsInlineSpaceAndCopies) {
  Shape shape;
  for (int64_t i = 0; i < 20; ++i) shape.insert(shape.begin(), i);
  shape.erase(shape.begin() + 1);
  Shape copy = shape;
  const Shape moved = std::move(shape);
  EXPECT_EQ(copy, moved);
  copy.resize(3);
  EXPECT_EQ(to_string(copy), "[19, 17, 16]");
  copy = Shape{1};
  EXPECT_EQ(copy, Shape{1});
}

TEST(Shape, AnOverflowIsRefusedEvenBesideAZero) {
  EXPECT_EQ(element_count({3, 0, 5}), 0);
  expect_error(ErrorCode::LimitExceeded, "more elements", [] { element_count({0, INT64_MAX, 4}); });
  expect_error(ErrorCode::InvalidArgument, "negative", [] { element_count({2, -1}); });
}

TEST(Tensor, CopiesShareElementsAndClonesDoNot) {
  Tensor words = Tensor::from<std::string>({2}, {"a string too long to be stored inline", "b"});
  const Tensor shared = words.reshaped({1, 2});
  const Tensor cloned = words.clone();
  words.data<std::string>()[0] = "changed";
  EXPECT_EQ(shared.values<std::string>()[0], "changed");
  EXPECT_EQ(cloned.values<std::string>()[0], "a string too long to be stored inline");
}

TEST(Tensor, MisuseIsAnErrorThatSaysWhatWasFound) {
  const Tensor tensor(ElementType::Int4, {3});
  EXPECT_EQ(tensor.byte_size(), 2);
  expect_error(ErrorCode::InvalidArgument, "int4, but float32", [&] { tensor.data<float>(); });
  expect_error(ErrorCode::InvalidArgument, "[3] to [2]", [&] { tensor.reshaped({2}); });
  expect_error(ErrorCode::InvalidArgument, "takes 2 values", [] { Tensor::from<float>({2}, {1.0F}); });
  expect_error(ErrorCode::InvalidArgument, "null", [] { Tensor::view(ElementType::Bool, {1}, nullptr); });
  expect_error(ErrorCode::InvalidArgument, "sequence", [&] { Value(tensor).items(); });
}

TEST(Value, TakingSharedItemsLeavesTheOtherCopyWhole) {
  Value first = Value::sequence({Tensor(ElementType::Bool, {})});
  const Value second = first;
  EXPECT_EQ(std::move(first).take_items().size(), 1);
  EXPECT_EQ(second.items().size(), 1);
}

TEST(Error, ItsMessageIsOneLineOfValidText) {
  EXPECT_STREQ(Error(ErrorCode::InvalidModel, "a\nb\x1b \xff é").what(), "a\\x0ab\\x1b \\xff é");
}

}  // namespace
}  // namespace whimbrel
