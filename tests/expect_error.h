#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "whimbrel/error.h"

namespace whimbrel {

template <class Action>
void expect_error(ErrorCode code, std::string_view words, const Action& action) {
  try {
    action();
    ADD_FAILURE() << "no error; expected " << to_string(code);
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_NE(std::string_view(error.what()).find(words), std::string_view::npos) << error.what();
  }
}

}  // namespace whimbrel
