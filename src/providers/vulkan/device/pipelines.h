#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <thread>

#include "providers/vulkan/device/counters.h"
#include "providers/vulkan/device/gpu.h"
#include "providers/vulkan/device/program.h"

namespace whimbrel::vulkan {

// A pipeline that a worker may still be making. It lives for as long as anyone holds this.
using Pipeline = std::shared_future<std::unique_ptr<Owned<VkPipeline>>>;

// A device's pipelines, and the threads that make them. Any threads may call it at once.
class Pipelines {
 public:
  static constexpr size_t kMostWaiting = 48;

  struct Status {
    int64_t cached = 0;
    int64_t peak_busy_workers = 0;
    int64_t peak_waiting = 0;
    // Of the file: "none", "absent", "ignored", "loaded", or why it cannot be written.
    std::string file = "none";
  };

  // With a `file` the driver's cache starts from there.
  Pipelines(const Gpu& gpu, size_t capacity, size_t workers, std::string file);
  ~Pipelines();

  // It waits only while the queue is full. Equal requests share one result, and a failure is not remembered.
  Pipeline request(const Program& program, Counters& counters);
  // Writes the file, if there is anything new for it.
  void persist();
  Status status() const;

  // All pipelines have these.
  VkDescriptorSetLayout set_layout() const { return set_layout_.get(); }
  VkPipelineLayout layout() const { return layout_.get(); }

 private:
  struct Entry {
    Pipeline pipeline;
    uint64_t used = 0;
  };
  struct Job {
    Program program;
    std::promise<std::unique_ptr<Owned<VkPipeline>>> result;
  };

  std::string read_file();
  std::string digest_of(std::string_view data) const;
  void work();
  std::unique_ptr<Owned<VkPipeline>> compile(const Program& program) const;
  void evict();

  const Gpu& gpu_;
  const size_t capacity_;
  const size_t most_workers_;
  const std::string file_;
  Owned<VkDescriptorSetLayout> set_layout_;
  Owned<VkPipelineLayout> layout_;
  Owned<VkPipelineCache> driver_cache_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Program, Entry> entries_;
  std::deque<Job> waiting_;
  std::vector<std::thread> workers_;
  uint64_t clock_ = 0;
  int64_t busy_ = 0;
  bool unsaved_ = false;
  bool closing_ = false;
  Status status_;
};

}  // namespace whimbrel::vulkan
