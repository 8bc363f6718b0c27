// Joins a target to libFuzzer.
#include <algorithm>

#include "fuzz/target.h"

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

std::string whimbrel::fuzz::mutate_bytes(std::string input, Random& /*random*/) {
  const size_t size = input.size();
  input.resize(size + 256);
  input.resize(LLVMFuzzerMutate(input.data(), size, input.size()));
  return input;
}

#pragma GCC visibility push(default)

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  whimbrel::fuzz::accepts({data, size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  whimbrel::fuzz::Random random(seed);
  const std::string changed = whimbrel::fuzz::mutate({data, size}, random);
  return changed.size() > most ? size : changed.copy(data, most);
}

#pragma GCC visibility pop
