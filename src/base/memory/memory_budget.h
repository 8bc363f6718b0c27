#pragma once

#include <atomic>
#include <cstddef>

namespace whimbrel {

// One bound for all the weights and runs that share it. Any threads may call it at once.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t bytes) : total_(bytes) {}

  // The memory that the process may use.
  static MemoryBudget& of_process();

  // A part of the budget, which goes back with it. One thread at a time.
  class Share {
   public:
    explicit Share(MemoryBudget& budget = of_process()) : budget_(budget) {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { resize(0); }

    size_t bytes() const { return bytes_; }
    // Throws LimitExceeded if the other shares leave too little.
    void grow_to(size_t bytes);
    // For memory that is taken already.
    void resize(size_t bytes) noexcept;

   private:
    MemoryBudget& budget_;
    size_t bytes_ = 0;
  };

 private:
  const size_t total_;
  std::atomic<size_t> taken_{0};
};

}  // namespace whimbrel
