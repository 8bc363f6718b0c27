#if !defined(_WIN32)
#include "base/platform/library.h"

#include <dlfcn.h>

namespace whimbrel::platform {

Symbol find_symbol(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* address = handle != nullptr ? dlsym(handle, name) : nullptr) return {.address = address};
  const char* reason = dlerror();
  return {.error = reason != nullptr ? reason : library + " has no " + name};
}

std::filesystem::path own_library() {
  Dl_info self{};
  return dladdr(reinterpret_cast<void*>(&own_library), &self) != 0 ? self.dli_fname : "";
}

}  // namespace whimbrel::platform
#endif
