#pragma once

#include <filesystem>
#include <string>

namespace whimbrel::server {

/// A line that changes whenever the file is written, replaced, or given other permissions. Empty if there is no file.
std::string stamp_of(const std::filesystem::path& file);

/// Whether a file of weights looks half downloaded, although it may have its full size: it has been written lately, and
/// is still open for writing or has a large hole.
bool is_being_written(const std::filesystem::path& file);

}  // namespace whimbrel::server
