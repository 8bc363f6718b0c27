#pragma once

#include <filesystem>
#include <vector>

#include "text/pipeline/head.h"
#include "whimbrel/text.h"

namespace whimbrel::text {

// What the JSON files of a folder say, under the options. Each of those files may be absent.
struct Settings {
  Settings(const std::filesystem::path& folder, const TextOptions& options);

  // As far as the files tell it. The graph tells the rest.
  TextInfo info;
  bool lowercases = false;
  Truncation truncation = Truncation::Right;
  // RoBERTa and its kin do not number positions from 0.
  int64_t first_position = 0;
  // Empty if nothing says.
  std::vector<Pooling> poolings;
  bool pools_prompt = true;
  // Without a last normalisation, which a call may turn off.
  std::vector<Transform> transforms;
};

}  // namespace whimbrel::text
