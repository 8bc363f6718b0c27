// What all sessions of a process have in common.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "onnxruntime_api/objects/memory.h"

struct OrtLogger {
  OrtLoggingLevel level = ORT_LOGGING_LEVEL_WARNING;
  std::string id = {};
  // Null for standard error.
  OrtLoggingFunction function = nullptr;
  void* parameter = nullptr;

  // `place` is the place in the code that speaks.
  void log(OrtLoggingLevel severity, const std::string& place, const std::string& message) const;
};

struct OrtThreadingOptions {
  int intra_op_threads = 0;
  int inter_op_threads = 0;
  bool flush_denormals = false;
};

// As in ONNX Runtime, a process has one, which counts the references to it.
struct OrtEnv {
  struct Settings {
    OrtLogger logger;
    std::optional<OrtThreadingOptions> global_threads = std::nullopt;
    // Null unless one has been registered.
    OrtAllocator* shared_allocator = nullptr;
  };

  // The settings count only if there is no environment yet.
  static OrtEnv& acquire(Settings settings);
  static void release();

  Settings settings() const;
  template <class Change>
  void change(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(settings_);
  }

 private:
  static OrtEnv& instance();

  mutable std::mutex mutex_;
  Settings settings_;
  int references_ = 0;
};

namespace whimbrel::ort {
using TextMap = std::map<std::string, std::string, std::less<>>;
}

struct OrtKeyValuePairs {
  explicit OrtKeyValuePairs(whimbrel::ort::TextMap given = {}) : entries(std::move(given)) { list(); }
  OrtKeyValuePairs(const OrtKeyValuePairs&) = delete;
  OrtKeyValuePairs& operator=(const OrtKeyValuePairs&) = delete;

  // Call it after each change to the entries.
  void list();

  whimbrel::ort::TextMap entries;
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

// The CPU, and the CPU provider on it. Each has one instance, which holds nothing.
struct OrtHardwareDevice {};
struct OrtEpDevice {};

namespace whimbrel::ort {

inline constexpr const char* kCpuProvider = "CPUExecutionProvider";
inline constexpr const char* kCudaProvider = "CUDAExecutionProvider";
inline constexpr OrtHardwareDevice kCpu;
inline constexpr OrtEpDevice kCpuProviderDevice;

}  // namespace whimbrel::ort
