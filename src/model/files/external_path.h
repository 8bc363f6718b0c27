#pragma once

#include <filesystem>

namespace whimbrel {

// The real file behind a location of external data. It must lie in the folder of the model's path, or in that of the
// file that this links to, or else be a blob of the same repository in a hub's cache. Any other is InvalidModel.
// In place of a model's path there may be a folder's, which ends with a separator.
std::filesystem::path resolve_external_path(const std::filesystem::path& model, const std::filesystem::path& location);

}  // namespace whimbrel
