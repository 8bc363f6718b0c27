#pragma once

#include <cstdint>
#include <optional>

namespace whimbrel {

// What the node that a thread works on wants done with denormal numbers, which slow some CPUs a hundredfold.
enum class Denormals : uint8_t {
  KernelDecides,  // Products flush them, and other kernels do not.
  Keep,           // A logarithm or a division would show their loss.
  Flush,
};

// That of the calling thread. Compute hands it on to its workers.
Denormals denormals_wanted();

// While it lives, the calling thread treats denormal numbers as zero, unless its node keeps them. The mode belongs to a
// thread, so a kernel makes one inside each parallel task.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(denormals_wanted() == Denormals::Keep ? kFlush : read_mode()) {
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

// Sets what the calling thread wants, while it lives.
class DenormalScope {
 public:
  explicit DenormalScope(Denormals wanted);
  ~DenormalScope();
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;

 private:
  Denormals outer_;
  std::optional<FlushDenormals> flush_;
};

}  // namespace whimbrel
