// Reads a model's settings: a TOML file after a "t", and a config.pbtxt after any other first byte.
#include "fuzz/target.h"
#include "server/config/files.h"

namespace whimbrel::fuzz {

void consume(std::string_view input) {
  const std::string_view text = input.substr(input.empty() ? 0 : 1);
  server::ModelSettings settings;
  if (input.starts_with('t')) {
    server::TomlSettings(std::string(text)).apply("m", settings);
  } else {
    server::apply_pbtxt(text, settings);
  }
}

std::string mutate(std::string input, Random& random) { return mutate_bytes(std::move(input), random); }

}  // namespace whimbrel::fuzz
