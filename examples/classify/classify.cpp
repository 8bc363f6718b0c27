// Draws a 7 and has the demo's digit classifier read it: classify examples/demo/digits.onnx

#include <algorithm>
#include <iostream>
#include <whimbrel/whimbrel.hpp>

namespace {

constexpr int kSize = 16;

whimbrel::Tensor draw_seven() {
  whimbrel::Tensor image(whimbrel::ElementType::Float32, {1, kSize, kSize});
  const std::span<float> pixels = image.values<float>();
  for (int x = 4; x < 12; ++x) pixels[2 * kSize + x] = 1;
  for (int y = 2; y < 14; ++y) std::fill_n(&pixels[y * kSize + 11 - y * 2 / 5], 2, 1.0F);
  return image;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: classify digits.onnx\n";
    return 2;
  }
  try {
    const whimbrel::Session session(argv[1]);
    const std::vector<whimbrel::Value> outputs = session.run({{"image", draw_seven()}});
    const std::span<const float> probabilities = outputs[0].tensor().values<float>();
    const auto best = std::max_element(probabilities.begin(), probabilities.end());
    std::cout << "digit " << best - probabilities.begin() << " with probability " << *best << '\n';
  } catch (const whimbrel::Error& error) {
    std::cerr << to_string(error.code()) << ": " << error.what() << '\n';
    return 1;
  }
}
