// The engine's events, in the layout that tools for ONNX Runtime's profiles read.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "whimbrel/events.h"

namespace whimbrel::ort {

// Any threads may record at once. If it has not been ended, its destructor writes the file.
class Profile {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Profile(const std::filesystem::path& prefix);
  ~Profile();

  // Since 1970.
  uint64_t start_ns() const { return start_ns_; }
  bool has_ended() const;
  // Of a run that has just ended.
  void record(Clock::time_point start, const EventLog& nodes);
  // Writes the file and gives its name, or "" if that has been done.
  std::string end();

 private:
  const uint64_t start_ns_;
  const Clock::time_point start_ = Clock::now();
  const std::filesystem::path prefix_;
  const std::filesystem::path folder_ = std::filesystem::current_path();
  mutable std::mutex mutex_;
  // Each is a JSON object.
  std::vector<std::string> entries_;
  bool has_ended_ = false;
};

}  // namespace whimbrel::ort
