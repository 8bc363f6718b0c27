// What each system does in its own way. The Python tests go deeper, but on Linux alone.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "expect_error.h"
#include "onnx_writer.h"
#include "whimbrel/whimbrel.h"
#include "whimbrel/whimbrel.hpp"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;
using namespace onnx;

constexpr int64_t kWidth = 512;

class Files : public testing::Test {
 protected:
  Files() { fs::create_directories(folder); }
  ~Files() override { fs::remove_all(folder); }

  // Multiplies by a matrix whose every element is `weight`.
  fs::path write_model(const fs::path& name, float weight) const {
    const Tensor weights = Tensor::from({kWidth, kWidth}, std::vector<float>(kWidth * kWidth, weight));
    std::ofstream(folder / name, std::ios::binary)
        << model(node("MatMul", {"x", "w"}, "y") + initializer("w", weights) +
                 input("x", ElementType::Float32, {-1, kWidth}) + output("y"));
    return folder / name;
  }

  static float weight_in(const fs::path& path, const SessionOptions& options = {}) {
    const Tensor ones = Tensor::from({64, kWidth}, std::vector<float>(64 * kWidth, 1));
    return run_model(path, {{"x", ones}}, options)[0].tensor().values<float>().back() / kWidth;
  }

  // No legacy code page has all of these letters.
  const fs::path folder = fs::path(testing::TempDir()) / u8"spóva 鷸 кроншнеп 🐦 " +=
      std::to_string(std::random_device()());
};

TEST_F(Files, AModelLoadsInEveryModeFromAPathOfAnyLetters) {
  const fs::path path = write_model(u8"módel 一.onnx", 2);
  for (const LoadMode mode : {LoadMode::Copy, LoadMode::Mapped})
    EXPECT_EQ(weight_in(path, {.intra_op_threads = 2, .load_mode = mode}), 2);
}

TEST_F(Files, TheCInterfaceTakesAPathInUtf8) {
  const std::u8string path = write_model(u8"módel 一.onnx", 2).u8string();
  whimbrel_session* session = nullptr;
  EXPECT_EQ(whimbrel_session_open(reinterpret_cast<const char*>(path.c_str()), nullptr, &session), WHIMBREL_OK)
      << whimbrel_last_error();
  whimbrel_session_free(session);
}

TEST_F(Files, SavingReplacesAModelAndItsData) {
  const fs::path target = folder / u8"сохранено.onnx";
  for (const float weight : {2.0F, 3.0F}) {
    save_model(write_model("source.onnx", weight), target, {.external_data = true});
    EXPECT_LT(fs::file_size(target), 1000);
    EXPECT_EQ(weight_in(target), weight);
  }
}

TEST_F(Files, AFailedSaveLeavesNothingBehind) {
  const fs::path source = write_model("source.onnx", 1);
  fs::create_directory(folder / "taken.onnx.data");
  expect_error(ErrorCode::InvalidArgument, "not a regular file",
               [&] { save_model(source, folder / "taken.onnx", {.external_data = true}); });
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST_F(Files, WhatIsNoFileIsRefusedByName) {
  expect_error(ErrorCode::InvalidModel, "a folder", [&] { Session{folder}; });
  expect_error(ErrorCode::InvalidModel, "鷸", [&] { Session{folder / "absent.onnx"}; });
}

TEST_F(Files, TheDigestIsSha256) {
  std::ofstream(folder / "abc") << "abc";
  expect_error(ErrorCode::IntegrityError, "is ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
               [&] { Session(folder / "abc", {.expected_sha256 = std::string(64, '0')}); });
}

}  // namespace
}  // namespace whimbrel
