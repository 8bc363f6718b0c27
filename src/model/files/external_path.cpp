#include "model/files/external_path.h"

#include <algorithm>

#include "base/fail.h"
#include "base/platform/mapped_file.h"

namespace whimbrel {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// The real folder that a link points into, without following what it finds there. Empty if it is no link.
fs::path folder_linked_to(const fs::path& link) {
  std::error_code error;
  const fs::path target = fs::read_symlink(link, error);
  return error ? fs::path() : fs::canonical((link.parent_path() / target).parent_path(), error);
}

// A snapshot's files are links into CACHE/REPOSITORY/blobs. A blob may be a link again, to CACHE/blobs/XX/HASH.
bool is_blob_beside(const fs::path& model, const fs::path& wanted, const fs::path& real) {
  const fs::path blobs = folder_linked_to(model);
  if (blobs.filename() != "blobs" || folder_linked_to(wanted) != blobs) return false;
  std::error_code ignored;
  const fs::path store = fs::canonical(blobs.parent_path().parent_path() / "blobs", ignored);
  return real.parent_path() == blobs || (!store.empty() && real.parent_path().parent_path() == store);
}

}  // namespace

fs::path resolve_external_path(const fs::path& model, const fs::path& location) {
  std::error_code error;
  const fs::path wanted = model.parent_path() / location;
  fs::path real = platform::real_path(wanted, error);
  if (error) fail(ErrorCode::InvalidModel, "{}", error.message());
  if (is_inside(real, platform::real_path(model.parent_path(), error)) ||
      (model.has_filename() && is_inside(real, platform::real_path(model, error).parent_path())) ||
      is_blob_beside(model, wanted, real))
    return real;
  fail(ErrorCode::InvalidModel, "it is outside the model's folder");
}

}  // namespace whimbrel
