#pragma once

#include <cstdint>

namespace whimbrel::cpu {

// While it lives, the calling thread treats denormal numbers as zero: they slow some CPUs a hundredfold. The mode
// belongs to a thread, so a kernel makes one inside each parallel task.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read_mode()) {
    if ((saved_ & kFlush) != kFlush) write_mode(saved_ | kFlush);
  }
  ~FlushDenormals() {
    if ((saved_ & kFlush) != kFlush) write_mode(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode kFlush = 0x8040;  // MXCSR: flush to zero, and denormals are zero.
  static Mode read_mode() {
    Mode mode = 0;
    asm volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode kFlush = Mode{1} << 24;  // FPCR.FZ
  static Mode read_mode() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = uint32_t;
  static constexpr Mode kFlush = 0;
  static Mode read_mode() { return 0; }
  static void write_mode(Mode /*mode*/) {}
#endif

  Mode saved_;
};

}  // namespace whimbrel::cpu
