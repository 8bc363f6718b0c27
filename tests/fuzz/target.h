#pragma once

#include <random>
#include <string>
#include <string_view>

// A fuzzing program is one target and one engine: libFuzzer, or the seeded driver that any compiler builds.
namespace whimbrel::fuzz {

// Its raw numbers are the same in every standard library, as those of the distributions are not.
using Random = std::mt19937_64;

// The target's. It may throw an Error that is not Internal. Any other exception is a finding.
void consume(std::string_view input);
// The target's.
std::string mutate(std::string input, Random& random);

// The engine's: a change that knows nothing of the format.
std::string mutate_bytes(std::string input, Random& random);

// Whether consume() takes the input. A finding ends the process, as does work that ignores its limits.
bool accepts(std::string_view input);

}  // namespace whimbrel::fuzz
