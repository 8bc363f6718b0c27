// What `whimbrel exec` preloads into a program and its children. Its symbols come before those of any ONNX Runtime that
// the program links, and its dlopen gives the stand-in to a program that opens one. It needs only the C library, so a
// process that never comes to ONNX Runtime does not load the engine.
#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "support/onnxruntime_library.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

using Open = void* (*)(const char*, int);

Open system_dlopen() { return reinterpret_cast<Open>(dlsym(RTLD_NEXT, "dlopen")); }

// libonnxruntime.so with any version after it, but not its neighbours, such as libonnxruntime_providers_cuda.so.
// auditwheel renames a bundled one to libonnxruntime-HASH.so.
bool is_onnxruntime(const char* path) {
  constexpr char kStem[] = "libonnxruntime";
  const char* const slash = std::strrchr(path, '/');
  const char* name = slash != nullptr ? slash + 1 : path;
  if (std::strncmp(name, kStem, sizeof(kStem) - 1) != 0) return false;
  name += sizeof(kStem) - 1;
  if (*name == '-') name += 1 + std::strspn(name + 1, "0123456789abcdef");
  return std::strncmp(name, ".so", 3) == 0 && name[3 + std::strspn(name + 3, ".0123456789")] == '\0';
}

void* open_stand_in(int flags) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_stand_in), &self);
  const char* const slash = std::strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  std::snprintf(path, sizeof(path), "%.*s/%s", static_cast<int>(slash - self.dli_fname), self.dli_fname,
                whimbrel::kStandInFile);
  return system_dlopen()(path, flags);
}

// It is apart from dlopen, whose last call must be a jump.
[[gnu::noinline]] void* open_instead(const char* path, int flags) {
  // The program's own copy is loaded too: its other libraries may need it by name, and the CUDA provider looks for it.
  if (std::strchr(path, '/') != nullptr) system_dlopen()(path, flags & ~RTLD_GLOBAL);
  return open_stand_in(flags);
}

template <class Function>
Function* stand_in_function(const char* name) {
  void* const library = open_stand_in(RTLD_NOW | RTLD_LOCAL);
  if (void* const function = library != nullptr ? dlsym(library, name) : nullptr)
    return reinterpret_cast<Function*>(function);
  // To go on would be to run on another engine than the one asked for.
  std::fprintf(stderr, "whimbrel: %s\n", dlerror());
  std::_Exit(127);
}

}  // namespace

// The system searches the RUNPATH of whoever called it, which it knows by the return address. The build optimises this
// file, so the last line is a jump and that address stays the program's.
EXPORTED void* dlopen(const char* path, int flags) noexcept {
  if (path != nullptr && is_onnxruntime(path)) return open_instead(path, flags);
  return reinterpret_cast<void* (*)(const char*, int) noexcept>(system_dlopen())(path, flags);
}

EXPORTED const void* OrtGetApiBase() {
  static const void* base = nullptr;
  if (__atomic_load_n(&base, __ATOMIC_ACQUIRE) == nullptr)
    __atomic_store_n(&base, stand_in_function<const void*()>("OrtGetApiBase")(), __ATOMIC_RELEASE);
  return __atomic_load_n(&base, __ATOMIC_ACQUIRE);
}

EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int use_arena) {
  return stand_in_function<void*(void*, int)>("OrtSessionOptionsAppendExecutionProvider_CPU")(options, use_arena);
}

EXPORTED void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device) {
  return stand_in_function<void*(void*, int)>("OrtSessionOptionsAppendExecutionProvider_CUDA")(options, device);
}
