#include "providers/cuda/plugin/find_library.h"

#include <dlfcn.h>
#include <glob.h>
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

// Appends the files of a folder that match a pattern.
void add_matches(const std::filesystem::path& folder, std::string_view pattern, std::vector<std::string>& paths) {
  std::string escaped;
  for (const char letter : folder.string()) escaped += letter == '/' ? std::string{letter} : std::string{'\\', letter};
  glob_t found{};
  if (glob(escaped.append("/").append(pattern).c_str(), 0, nullptr, &found) == 0)  // NOLINT(concurrency-mt-unsafe)
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
}

std::filesystem::path folder_holding(const void* address) {
  Dl_info library{};
  return dladdr(address, &library) != 0 ? std::filesystem::path(library.dli_fname).parent_path() : "";
}

// Any copy that the program has loaded, then one in each folder that the system searches for the program, and then
// onnxruntime-gpu's, beside Whimbrel's own package. A wheel's copy has its whole version in its name.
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
  for (unsigned i = 0; i < size.dls_cnt; ++i) add_matches(folders[i].dls_name, name + "*", paths);
  // The system finds this one only through its cache, which cannot be asked for a second answer.
  paths.push_back("/usr/local/lib/" + name);
  const auto wheel = folder_holding(reinterpret_cast<void*>(&is_stand_in)).parent_path() / "onnxruntime/capi";
  if (std::error_code ignored; std::filesystem::exists(wheel / "libonnxruntime_providers_cuda.so", ignored))
    add_matches(wheel, name + "*", paths);
  return paths;
}

}  // namespace

void* open_real_library(const std::string& library, std::string& error) {
  std::vector<std::string> paths;
  if (std::error_code ignored; std::filesystem::is_directory(library, ignored)) {
    error = library + " holds no libonnxruntime.so";
    add_matches(library, "libonnxruntime.so*", paths);
  } else {
    void* const first = open_library(library);
    if (first != nullptr && !is_stand_in(first)) return first;
    error = first == nullptr ? dlerror() : library + " is Whimbrel's own stand-in for it";
    if (library.starts_with("libonnxruntime.so")) paths = other_copies(library);
  }
  for (const std::string& path : paths) {
    if (void* const handle = open_library(path); handle != nullptr && !is_stand_in(handle)) return handle;
  }
  return nullptr;
}

void preload_cuda_libraries(const void* within_runtime) {
  const std::filesystem::path packages = folder_holding(within_runtime).parent_path().parent_path();
  std::vector<std::string> paths;
  // Each comes after those that it needs.
  for (const std::string name : {"cudart", "cublasLt", "cublas", "nvrtc", "curand", "cufft", "cudnn"})
    add_matches(packages, "nvidia/*/lib/lib" + name + ".so.*", paths);
  // One that the program has already, as PyTorch's, stays the only one. The runtime names any that it still lacks.
  for (const std::string& path : paths) {
    if (dlopen(std::filesystem::path(path).filename().c_str(), RTLD_LAZY | RTLD_NOLOAD) == nullptr)
      dlopen(path.c_str(), RTLD_LAZY);
  }
}

}  // namespace whimbrel::cuda
