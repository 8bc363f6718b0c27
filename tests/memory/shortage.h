#pragma once

#include <cstdint>

// This program replaces operator new and mmap, the two sources of the engine's memory, so that they can fail.
namespace whimbrel {

// While it lives, `granted` allocations on any threads succeed and the next fails. If it lasts, so do all after that.
class Shortage {
 public:
  Shortage(int64_t granted, bool lasts);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();

  // Of the latest shortage.
  static bool has_struck();
};

struct Holdings {
  int64_t blocks;
  int64_t pages;
  // Ever, and so it only grows.
  int64_t mappings_refused;
};
Holdings holdings();

}  // namespace whimbrel
