#include "whimbrel/onnxruntime.h"

#include "base/fail.h"
#include "base/platform/library.h"
#include "support/onnxruntime_library.h"

namespace whimbrel {

std::filesystem::path onnxruntime_library() {
  const std::filesystem::path path = platform::own_library().parent_path() / kStandInFolder / kStandInFile;
  std::error_code missing;
  const std::filesystem::path real = std::filesystem::canonical(path, missing);
  if (!missing) return real;
  fail(ErrorCode::RuntimeUnavailable,
       "there is no {}; build Whimbrel with -DWHIMBREL_ONNXRUNTIME=DIR, the folder of a copy of ONNX Runtime 1.24 or "
       "later that has its headers",
       path.string());
}

std::vector<CustomOperator> load_custom_operators(const std::filesystem::path& library) {
  const platform::Symbol load = platform::find_symbol(onnxruntime_library().string(), "whimbrel_load_operators");
  if (load.address == nullptr) fail(ErrorCode::RuntimeUnavailable, "{}", load.error);
  std::vector<CustomOperator> operators;
  reinterpret_cast<void (*)(const std::filesystem::path&, std::vector<CustomOperator>&)>(load.address)(library,
                                                                                                       operators);
  return operators;
}

}  // namespace whimbrel
