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
  for (const cli::NpzMember& member : cli::list_npz(input)) write_and_read(cli::parse_npz_member(member));
}

std::string mutate(std::string input, Random& random) { return mutate_bytes(std::move(input), random); }

}  // namespace whimbrel::fuzz
