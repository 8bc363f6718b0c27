// ONNX Runtime's C interface, from a library that the user supplies.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>

#include "whimbrel/error.h"
#include "whimbrel/value.h"

namespace whimbrel::cuda {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// One library and its environment, which last as long as the process. Any threads may call it at once.
class Runtime {
 public:
  // Throws RuntimeUnavailable for a library that is missing or too old.
  static const Runtime& open(const std::string& library);

  // What the runtime is doing decides what its vaguer failures mean.
  enum class Phase { Starting, Loading, Running };
  void check(OrtStatus* status, Phase phase = Phase::Running) const;

  // Calls a function whose last parameter gets a new object.
  template <class T, class Create, class... Arguments>
  Owned<T> make(Phase phase, void (*release)(T*), Create create, Arguments... arguments) const {
    T* made = nullptr;
    check(create(arguments..., &made), phase);
    return {made, release};
  }

  bool has_provider(std::string_view name) const;

  // A tensor of numbers is not copied, so it must outlive the result.
  Owned<OrtValue> wrap(const Value& value) const;
  Value copy(OrtValue* value) const;

  const OrtApi* api = nullptr;
  OrtEnv* environment = nullptr;
  OrtAllocator* allocator = nullptr;
  std::string version;

 private:
  explicit Runtime(const std::string& library);
  Owned<OrtValue> wrap_tensor(const Tensor& tensor) const;
  Tensor copy_tensor(OrtValue* value) const;
};

}  // namespace whimbrel::cuda
