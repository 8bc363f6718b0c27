// The cost of a request that does nothing: one at a time from a blocking caller, and many at once as futures.
#include <benchmark/benchmark.h>

#include "whimbrel/instance_pool.h"
#include "whimbrel/micro_batcher.h"

namespace whimbrel {
namespace {

constexpr int kInFlight = 32;

template <class Host>
void send(benchmark::State& state, Host& host) {
  const int64_t count = state.range(0);
  std::vector<std::future<int>> results(count);
  while (state.KeepRunningBatch(count)) {
    if (count == 1) {
      benchmark::DoNotOptimize(host.run(1));
      continue;
    }
    for (std::future<int>& result : results) result = host.submit(1);
    for (std::future<int>& result : results) result.get();
  }
}

void pool(benchmark::State& state) {
  InstancePool<int, int, int> host([](const auto&, auto) { return 0; }, [](int&, int request, auto) { return request; },
                                   {.instances = 2});
  send(state, host);
}

void batcher(benchmark::State& state) {
  MicroBatcher<int, int> host([](std::vector<int> items, auto) { return items; }, {.max_rows = state.range(0)});
  send(state, host);
}

BENCHMARK(pool)->ArgName("in_flight")->Arg(1)->Arg(kInFlight)->UseRealTime()->Unit(benchmark::kMicrosecond);
BENCHMARK(batcher)->ArgName("in_flight")->Arg(1)->Arg(kInFlight)->UseRealTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace whimbrel

BENCHMARK_MAIN();
