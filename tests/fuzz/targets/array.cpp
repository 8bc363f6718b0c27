// Reads a .npy or .npz file. What it holds must come back from the writer unchanged.
#include <stdexcept>

#include "cli/npy.h"
#include "cli/npz.h"
#include "fuzz/target.h"

namespace whimbrel::fuzz {
namespace {

void write_and_read(const Tensor& tensor) {
  const std::optional<std::string> written = cli::to_npy(tensor);
  if (written && cli::to_npy(cli::parse_npy(*written)) != written) throw std::logic_error("writing changes an array");
}

}  // namespace

void consume(std::string_view input) {
  if (!cli::is_npz(input)) return write_and_read(cli::parse_npy(input));
  const cli::NpzArchive archive(input);
  for (size_t i = 0; i < archive.names().size(); ++i) write_and_read(archive.read(i));
}

std::string mutate(std::string input, Random& random) { return mutate_bytes(std::move(input), random); }

}  // namespace whimbrel::fuzz
