#pragma once

#include <string>

#include "whimbrel/text.h"

namespace whimbrel::cli {

struct EmbedArguments {
  std::string folder;
  /// "-" for standard input.
  std::string input = "-";
  std::string output = "embeddings.npy";
  TextOptions model;
  EmbedOptions options;
};

/// Writes a row of a .npy file for each line of text. Its memory does not grow with their number.
void embed_command(const EmbedArguments& arguments);

}  // namespace whimbrel::cli
