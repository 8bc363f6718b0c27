#include "fuzz/target.h"

#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "whimbrel/error.h"

namespace whimbrel::fuzz {
namespace {

// Of the processor's time, so a busy machine makes no difference. An ordinary input takes milliseconds.
constexpr int kHangSeconds = 5;

void watch_for_a_hang(int seconds) {
  std::signal(SIGPROF, [](int) {
    std::fputs("finding: the input hangs\n", stderr);
    std::abort();
  });
  const itimerval once{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &once, nullptr);
}

}  // namespace

bool accepts(std::string_view input) {
  bool accepted = true;
  watch_for_a_hang(kHangSeconds);
  try {
    consume(input);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Internal) throw;
    accepted = false;
  }
  watch_for_a_hang(0);
  return accepted;
}

}  // namespace whimbrel::fuzz
