#pragma once

#include <algorithm>

#include "ops/operator.h"
#include "ops/shape_rules.h"

namespace whimbrel {

// An attribute's axes counted from the front, or all axes if it lists none.
inline Shape listed_axes(const Ints& listed, int64_t rank) {
  Shape axes;
  for (int64_t axis = 0; axis < rank && listed.empty(); ++axis) axes.push_back(axis);
  for (const int64_t given : listed) {
    const int axis = attribute_axis(given, rank);
    if (std::count(axes.begin(), axes.end(), axis) != 0) fail(ErrorCode::InvalidModel, "axis {} is listed twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

inline void expect_count(size_t count, size_t wanted, std::string_view what) {
  if (count != wanted) fail(ErrorCode::InvalidArgument, "{} has {} values, but needs {}", what, count, wanted);
}

}  // namespace whimbrel
