#include "providers/cuda/plugin/find_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <vector>

#include "support/onnxruntime_library.h"

namespace whimbrel::cuda {
namespace {

// dlmopen, because `whimbrel exec` replaces dlopen. Where another library exports ONNX Runtime's entry point to the
// whole process, this one must still call its own.
void* open_library(const std::string& path) {
  const bool is_shadowed = dlsym(RTLD_DEFAULT, "OrtGetApiBase") != nullptr;
  return dlmopen(LM_ID_BASE, path.c_str(), RTLD_NOW | RTLD_LOCAL | (is_shadowed ? RTLD_DEEPBIND : 0));
}

bool is_stand_in(void* handle) { return dlsym(handle, kStandInSymbol) != nullptr; }

// Any copy that the program has loaded, and then the name in each folder that the system searches for the program.
std::vector<std::string> other_copies(const std::string& name) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t /*size*/, void* list) {
        if (std::filesystem::path(loaded->dlpi_name).filename().string().starts_with("libonnxruntime.so"))
          static_cast<std::vector<std::string>*>(list)->emplace_back(loaded->dlpi_name);
        return 0;
      },
      &paths);
  void* const program = dlopen(nullptr, RTLD_NOW);
  Dl_serinfo size{};
  dlinfo(program, RTLD_DI_SERINFOSIZE, &size);
  std::vector<Dl_serinfo> room(size.dls_size / sizeof(Dl_serinfo) + 1, size);
  dlinfo(program, RTLD_DI_SERINFO, room.data());
  const Dl_serpath* const folders = room.front().dls_serpath;
  for (unsigned i = 0; i < size.dls_cnt; ++i) paths.push_back(std::filesystem::path(folders[i].dls_name) / name);
  // The system finds this one only through its cache, which cannot be asked for a second answer.
  paths.push_back("/usr/local/lib/" + name);
  return paths;
}

}  // namespace

void* open_real_library(const std::string& library, std::string& error) {
  void* const first = open_library(library);
  if (first == nullptr) error = dlerror();
  if (first == nullptr || !is_stand_in(first)) return first;
  error = library + " is Whimbrel's own stand-in for it";
  if (library.find('/') != std::string::npos) return nullptr;
  for (const std::string& path : other_copies(library)) {
    if (void* const handle = open_library(path); handle != nullptr && !is_stand_in(handle)) return handle;
  }
  return nullptr;
}

}  // namespace whimbrel::cuda
