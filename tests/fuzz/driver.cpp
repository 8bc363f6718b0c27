// Gives a target each file of a folder, and then seeded changes of them. The same arguments give the same inputs.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "fuzz/target.h"

namespace whimbrel::fuzz {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> read_seeds(const fs::path& folder) {
  std::vector<fs::path> paths(fs::directory_iterator(folder), {});
  std::sort(paths.begin(), paths.end());
  std::vector<std::string> seeds;
  for (const fs::path& path : paths) {
    std::ifstream file(path, std::ios::binary);
    seeds.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  return seeds;
}

void drive(const fs::path& folder, int rounds, const fs::path& last_input) {
  std::fstream record(last_input, std::ios::binary | std::ios::out);
  const auto attempt = [&](const std::string& input) {
    record.seekp(0) << input << std::flush;
    fs::resize_file(last_input, input.size());
    // In a block of its exact size, a sanitizer sees a read past the end.
    const std::vector<char> exact(input.begin(), input.end());
    return accepts({exact.data(), exact.size()});
  };
  const std::vector<std::string> seeds = read_seeds(folder);
  const auto sound = std::count_if(seeds.begin(), seeds.end(), attempt);
  Random random;
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string input = seeds.at(round % seeds.size());
    do input = mutate(std::move(input), random);
    while (random() % 2 == 0);
    accepted += attempt(input);
  }
  std::printf("accepted %td of %zu seeds and %d of %d changes\n", sound, seeds.size(), accepted, rounds);
}

}  // namespace

std::string mutate_bytes(std::string input, Random& random) {
  const size_t at = random() % (input.size() + 1);
  const size_t from = random() % (input.size() + 1);
  const size_t length = random() % 9;
  switch (random() % 8) {
    case 0:
      return input.substr(0, at);
    case 1:
      return input.erase(at, length);
    case 2:
      return input.insert(at, input.substr(from, length));
    case 3:
      return input.replace(at, length, length, '\xff');
    case 4:
      return input.insert(at, std::to_string(random() >> length * 7));
    default:
      return input.replace(at, 1, 1, static_cast<char>(random()));
  }
}

}  // namespace whimbrel::fuzz

int main(int count, char** arguments) {
  if (count != 4) return std::fprintf(stderr, "usage: %s SEED_FOLDER ROUNDS LAST_INPUT_FILE\n", arguments[0]), 2;
  whimbrel::fuzz::drive(arguments[1], std::stoi(arguments[2]), arguments[3]);
}
