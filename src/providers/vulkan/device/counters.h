#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string_view>

namespace whimbrel::vulkan {

// What some runs have done.
struct Counters {
  enum Count { Dispatches, Uploads, Downloads, Submissions, Allocations, Reuses, Compilations, CacheHits, Replays };
  static constexpr std::array kCountNames{"dispatches", "uploads",      "downloads",  "submissions", "allocations",
                                          "reuses",     "compilations", "cache_hits", "replays"};
  // Where the run's own thread spends its time.
  enum Bucket { Compiling, Waiting, Recording, Submitting, ReadingBack };
  static constexpr std::array kBucketNames{"compiling", "waiting", "recording", "submitting", "reading_back"};

  // By the device's own clock.
  struct Kernel {
    int64_t dispatches = 0;
    double seconds = 0;
  };

  std::array<int64_t, kCountNames.size()> counts{};
  std::array<double, kBucketNames.size()> seconds{};
  std::map<std::string_view, Kernel> kernels;

  void add(const Counters& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    for (size_t i = 0; i < seconds.size(); ++i) seconds[i] += other.seconds[i];
    for (const auto& [name, kernel] : other.kernels) {
      kernels[name].dispatches += kernel.dispatches;
      kernels[name].seconds += kernel.seconds;
    }
  }
};

// Adds its lifetime to a bucket.
class Stopwatch {
 public:
  Stopwatch(Counters& counters, Counters::Bucket bucket) : seconds_(counters.seconds[bucket]) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  double& seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace whimbrel::vulkan
