#include "cli/npz.h"

#include <zip.h>

#include <array>

#include "cli/npy.h"
#include "cli/reject.h"

namespace whimbrel::cli {
namespace {

[[noreturn]] void reject_zip(zip_error_t* error) {
  const int code = zip_error_code_zip(error);
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (code == ZIP_ER_NOZIP) reject("the .npz archive is cut short or damaged");
  if (code == ZIP_ER_CRC) reject("the data is damaged: its checksum is wrong");
  reject("the .npz archive cannot be read: {}", zip_error_strerror(error));
}

zip_t* open_zip(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> cleanup(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return archive;
  zip_source_free(source);
  reject_zip(&error);
}

}  // namespace

bool is_npz(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }

NpzArchive::NpzArchive(std::string_view bytes) : archive_(open_zip(bytes), zip_discard) {
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
    const char* stored = zip_get_name(archive_.get(), index, ZIP_FL_ENC_RAW);
    if (stored == nullptr) reject_zip(zip_get_error(archive_.get()));
    std::string& name = names_.emplace_back(stored);
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
  }
}

Tensor NpzArchive::read(size_t index) const {
  return concerning(fmt::format("array '{}'", names_[index]), [&] {
    zip_stat_t entry;
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
    if (!file || zip_stat_index(archive_.get(), index, 0, &entry) != 0) reject_zip(zip_get_error(archive_.get()));
    // The text grows with what really comes out, so a false size takes no memory.
    std::string bytes;
    for (std::array<char, 1 << 16> block{}; bytes.size() <= entry.size;) {
      const zip_int64_t count = zip_fread(file.get(), block.data(), block.size());
      if (count < 0) reject_zip(zip_file_get_error(file.get()));
      if (count == 0) return parse_npy(bytes);
      bytes.append(block.data(), count);
    }
    reject("the data is damaged: it is longer than the archive says");
  });
}

}  // namespace whimbrel::cli
