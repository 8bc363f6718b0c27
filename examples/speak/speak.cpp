// Turns phoneme ids into a WAV file with Piper or Kokoro. Each list of ids is a sentence.

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <stdexcept>
#include <whimbrel/whimbrel.hpp>

namespace {

using whimbrel::Tensor;
using Ids = std::vector<int64_t>;

static_assert(std::endian::native == std::endian::little, "WAV and voice files are little-endian");

constexpr const char* kUsage =
    "usage: speak piper MODEL.onnx SAMPLE_RATE OUTPUT.wav ID,ID,... [ID,ID,...]...\n"
    "       speak kokoro MODEL.onnx VOICE.bin OUTPUT.wav ID,ID,... [ID,ID,...]...\n";

int64_t parse_number(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0)
    throw std::runtime_error("'" + std::string(text) + "' is not a whole number from 0 up");
  return number;
}

Ids parse_ids(std::string_view text) {
  Ids ids;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    ids.push_back(parse_number(text.substr(start, end - start)));
    start = end + 1;
  }
  return ids;
}

Tensor as_row(const Ids& ids) { return Tensor::from({1, std::ssize(ids)}, ids); }

struct Speaker {
  uint32_t rate;
  std::function<whimbrel::Inputs(const Ids&)> inputs;
};

Speaker piper(std::string_view rate_text) {
  const int64_t rate = parse_number(rate_text);
  if (rate < 8000 || rate > 192000) throw std::runtime_error("the sample rate must be from 8000 to 192000");
  return {static_cast<uint32_t>(rate), [](const Ids& phonemes) -> whimbrel::Inputs {
            Ids ids{1, 0};  // A start mark, a pad after each phoneme, and an end mark.
            for (const int64_t phoneme : phonemes) ids.insert(ids.end(), {phoneme, 0});
            ids.push_back(2);
            return {{"input", as_row(ids)},
                    {"input_lengths", Tensor::from<int64_t>({1}, {std::ssize(ids)})},
                    {"scales", Tensor::from({3}, {0.667F, 1.0F, 0.8F})}};
          }};
}

Speaker kokoro(const std::string& voice) {
  constexpr size_t kStyleFloats = 256;
  constexpr size_t kMostPhonemes = 509;
  std::vector<float> styles((kMostPhonemes + 1) * kStyleFloats);
  std::ifstream file(voice, std::ios::binary);
  file.read(reinterpret_cast<char*>(styles.data()), static_cast<std::streamsize>(styles.size() * sizeof(float)));
  if (!file || file.peek() != EOF) throw std::runtime_error(voice + " is not a voice file of 510 rows of 256 floats");
  return {24000, [styles = std::move(styles)](const Ids& phonemes) -> whimbrel::Inputs {
            if (phonemes.size() > kMostPhonemes) throw std::runtime_error("a sentence may have at most 509 phonemes");
            Ids ids(phonemes.size() + 2, 0);
            std::copy(phonemes.begin(), phonemes.end(), ids.begin() + 1);
            const std::span style(&styles[phonemes.size() * kStyleFloats], kStyleFloats);
            return {{"input_ids", as_row(ids)},
                    {"style", Tensor::from<float>({1, kStyleFloats}, style)},
                    {"speed", Tensor::from({1}, {1.0F})}};
          }};
}

void write_wav(const std::string& path, uint32_t rate, const std::vector<int16_t>& samples) {
  if (std::filesystem::exists(path) && !std::filesystem::is_regular_file(path))
    throw std::runtime_error(path + " is not an ordinary file");
  const auto bytes = static_cast<uint32_t>(samples.size() * sizeof(int16_t));
  const std::string partial = path + ".partial";
  std::ofstream file(partial, std::ios::binary);
  const auto put = [&](auto... numbers) { (file.write(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...); };
  file << "RIFF";
  put(bytes + 36);
  file << "WAVEfmt ";
  put(uint32_t{16}, uint16_t{1}, uint16_t{1}, rate, rate * 2, uint16_t{2}, uint16_t{16});  // 16-bit PCM, one channel.
  file << "data";
  put(bytes);
  file.write(reinterpret_cast<const char*>(samples.data()), bytes);
  file.close();
  if (!file) {
    std::filesystem::remove(partial);
    throw std::runtime_error("cannot write " + path);
  }
  std::filesystem::rename(partial, path);
}

void speak(const std::vector<std::string>& arguments) {
  const Speaker speaker = arguments[0] == "piper" ? piper(arguments[2]) : kokoro(arguments[2]);
  std::vector<whimbrel::Inputs> sentences;
  for (size_t i = 4; i < arguments.size(); ++i) sentences.push_back(speaker.inputs(parse_ids(arguments[i])));
  const whimbrel::Session session(arguments[1]);

  const auto start = std::chrono::steady_clock::now();
  std::vector<int16_t> samples;
  for (const whimbrel::Inputs& sentence : sentences) {
    const std::vector<whimbrel::Value> outputs = session.run(sentence);
    const auto elapsed = std::chrono::steady_clock::now() - start;
    if (samples.empty()) std::cout << "first audio after " << elapsed / std::chrono::milliseconds(1) << " ms\n";
    for (const float sample : outputs[0].tensor().values<float>()) {
      if (!std::isfinite(sample)) throw std::runtime_error("the model's samples are not finite");
      samples.push_back(static_cast<int16_t>(std::lrint(std::clamp(sample, -1.0F, 1.0F) * 32767)));
    }
  }
  write_wav(arguments[3], speaker.rate, samples);
  std::cout << "wrote " << arguments[3] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 5 || (arguments[0] != "piper" && arguments[0] != "kokoro")) {
    std::cerr << kUsage;
    return 2;
  }
  try {
    speak(arguments);
  } catch (const std::exception& error) {
    std::cerr << "speak: " << error.what() << '\n';
    return 1;
  }
}
