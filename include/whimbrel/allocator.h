#pragma once

#include <cstddef>

#include "whimbrel/export.h"

namespace whimbrel {

/// A source of memory for the tensors and scratch space of runs. Any threads may call it at once.
class WHIMBREL_API Allocator {
 public:
  virtual ~Allocator();

  /// Returns null, or throws std::bad_alloc, when there is no memory. `bytes` is never 0.
  virtual void* allocate(std::size_t bytes, std::size_t alignment) = 0;
  virtual void deallocate(void* data, std::size_t bytes, std::size_t alignment) noexcept = 0;
};

}  // namespace whimbrel
