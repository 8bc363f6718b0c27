// The heavy kernels as a share of the multiply-add peak, which is measured beside each of them. WHIMBREL_BENCH_THREADS
// sets the threads (default 1). Convolutions count the arithmetic of the direct method, so Winograd can pass 100%.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <random>
#include <vector>

#include "base/memory/buffer.h"
#include "cpu/attention/attention.h"
#include "cpu/conv/conv.h"
#include "cpu/gemm/gemm.h"
#include "cpu/simd/peak.h"

namespace whimbrel::cpu {
namespace {

// More weights than a last-level cache holds, as in a real model: they are used in turn and stream from memory.
constexpr int64_t kStreamedBytes = int64_t{96} << 20;

Buffer random_floats(int64_t count) {
  Buffer buffer(count * sizeof(float));
  std::minstd_rand engine(1);
  std::generate_n(buffer.data<float>(), count, [&] { return static_cast<float>(engine() % 2001) / 1000 - 1; });
  return buffer;
}

double seconds_of(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_flops() {
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    int64_t operations = 0;
    const double seconds = seconds_of([&] { operations = run_multiply_adds(50000); });
    best = std::max(best, static_cast<double>(operations) / seconds);
  }
  return best;
}

// Reports the median call, and the best one, which says more about the kernel on a machine that others share.
void measure(benchmark::State& state, int64_t multiply_adds, FunctionRef<void(Compute&)> kernel) {
  const char* threads = std::getenv("WHIMBREL_BENCH_THREADS");  // NOLINT(concurrency-mt-unsafe)
  Compute compute(threads != nullptr ? std::stoi(threads) : 1);
  kernel(compute);
  const double peak_before = peak_flops();
  std::vector<double> times;
  while (state.KeepRunning()) times.push_back(seconds_of([&] { kernel(compute); }));
  std::sort(times.begin(), times.end());
  const double operations = 2 * static_cast<double>(multiply_adds);
  const double peak = std::max(peak_before, peak_flops()) * compute.threads();
  state.counters["GFLOP/s"] = operations / times[times.size() / 2] / 1e9;
  state.counters["peak%"] = 100 * operations / times[times.size() / 2] / peak;
  state.counters["best%"] = 100 * operations / times.front() / peak;
}

// Small weights that many rows share are in cache for most of a call whatever came before, so a few copies will do.
int64_t copies_of(int64_t bytes) { return std::clamp<int64_t>(kStreamedBytes / bytes, 1, 256); }

void peak(benchmark::State& state) {
  const int64_t operations = run_multiply_adds(100000);
  measure(state, operations / 2, [](Compute& /*compute*/) { run_multiply_adds(100000); });
}
BENCHMARK(peak);

void gemm(benchmark::State& state) {
  const int64_t rows = state.range(0);
  const int64_t columns = state.range(1);
  const int64_t depth = state.range(2);
  const Buffer a = random_floats(rows * depth);
  const Buffer b = random_floats(depth * columns);
  Buffer out = random_floats(rows * columns);
  std::vector<PackedMatrix> weights(copies_of(depth * columns * 4));
  for (PackedMatrix& packed : weights) packed = PackedMatrix({{b.data(), columns, 1}, depth, columns});
  const Epilogue epilogue{.bias = b.data<float>(),
                          .activation = {state.range(3) != 0 ? ActivationKind::Gelu : ActivationKind::None}};
  size_t turn = 0;
  measure(state, rows * columns * depth, [&](Compute& compute) {
    cpu::gemm(a.data<float>(), rows, depth, {&weights[turn++ % weights.size()], out.data<float>(), columns, epilogue},
              compute);
  });
}
BENCHMARK(gemm)
    ->ArgNames({"m", "n", "k", "gelu"})
    ->Args({2048, 2048, 2048, 0})
    ->ArgsProduct({{1, 2, 4, 16, 128, 4096}, {1536}, {384}, {0}})
    ->ArgsProduct({{128, 4096}, {1536}, {384}, {1}})
    ->ArgsProduct({{1, 16, 128, 4096}, {384}, {1536}, {0}})
    ->ArgsProduct({{197, 384}, {768, 3072}, {768}, {0}})
    ->ArgsProduct({{197, 384}, {768}, {3072}, {0}});

void pack(benchmark::State& state) {
  const Buffer b = random_floats(int64_t{768} * 3072);
  const MatrixSource source = state.range(0) != 0 ? MatrixSource{b.data(), 1, 768} : MatrixSource{b.data(), 3072, 1};
  while (state.KeepRunning()) benchmark::DoNotOptimize(PackedMatrix({source, 768, 3072}).panels());
  state.SetBytesProcessed(static_cast<int64_t>(state.iterations() * b.size()));
}
BENCHMARK(pack)->ArgName("transposed")->Arg(0)->Arg(1);

void pack_conv(benchmark::State& state) {
  const ConvSpec spec{
      .in_channels = 256, .out_channels = 256, .kernel = {1, 3, 3}, .allow_winograd = state.range(0) != 0};
  const Buffer weights = random_floats(int64_t{256} * 256 * 9);
  while (state.KeepRunning()) benchmark::DoNotOptimize(PackedConv(spec, weights.data()).bytes());
  state.SetBytesProcessed(static_cast<int64_t>(state.iterations() * weights.size()));
}
BENCHMARK(pack_conv)->ArgName("winograd")->Arg(0)->Arg(1);

void attention(benchmark::State& state) {
  constexpr int64_t kHeads = 12;
  const int64_t queries = state.range(0);
  const int64_t keys = state.range(1);
  const int64_t depth = state.range(2);
  const int64_t row = kHeads * depth;
  const Buffer q = random_floats(queries * row);
  const Buffer k = random_floats(keys * row);
  const Buffer v = random_floats(keys * row);
  const Buffer mask = random_floats(keys);
  Buffer out = random_floats(queries * row);
  // A cache keeps each head's rows together; a projection interleaves the heads.
  const int64_t head_stride = queries == 1 ? keys * depth : depth;
  const int64_t key_stride = queries == 1 ? depth : row;
  const Attention problem{.batches = 1,
                          .heads = kHeads,
                          .kv_heads = kHeads,
                          .queries = queries,
                          .keys = keys,
                          .key_depth = depth,
                          .value_depth = depth,
                          .q = {q.data<float>(), 0, depth, row, 1},
                          .k = {k.data<float>(), 0, head_stride, key_stride, 1},
                          .v = {v.data<float>(), 0, head_stride, key_stride, 1},
                          .out = {out.data<float>(), 0, depth, row, 1},
                          .scale = 0.125F,
                          .mask = {mask.data<float>(), 0, 0, 0, 1}};
  measure(state, 2 * queries * keys * row, [&](Compute& compute) { cpu::attention(problem, compute); });
}
BENCHMARK(attention)
    ->ArgNames({"queries", "keys", "depth"})
    ->Args({16, 16, 32})
    ->Args({128, 128, 32})
    ->Args({197, 197, 64})
    ->Args({384, 384, 64})
    ->Args({1500, 1500, 64})
    ->Args({1, 1024, 64});

void run_conv(benchmark::State& state, ConvSpec spec, const Spatial& input) {
  ConvShape shape{1, input, {}, {}};
  for (int axis = 0; axis < 3; ++axis) {
    shape.pads[axis] = (spec.kernel[axis] - 1) * spec.dilations[axis] / 2;
    shape.output[axis] = spec.transposed ? input[axis] * spec.strides[axis] : input[axis] / spec.strides[axis];
  }
  spec.expected_output = shape.output;
  const int64_t in_pixels = input[1] * input[2];
  const int64_t out_pixels = shape.output[1] * shape.output[2];
  const int64_t weight_count = spec.in_channels / spec.groups * spec.out_channels * spec.kernel[1] * spec.kernel[2];
  const Buffer in = random_floats(in_pixels * spec.in_channels);
  const Buffer weights = random_floats(weight_count);
  Buffer out = random_floats(out_pixels * spec.out_channels);
  std::vector<PackedConv> convs{{spec, weights.data()}};
  while (convs.size() < copies_of(convs.front().bytes())) convs.emplace_back(spec, weights.data());
  const Epilogue epilogue{.bias = weights.data<float>(), .activation = {ActivationKind::Relu}};
  size_t turn = 0;
  state.SetLabel(convs.front().method());
  measure(state, weight_count * (spec.transposed ? in_pixels : out_pixels), [&](Compute& compute) {
    convs[turn++ % convs.size()].run(shape, in.data<float>(), out.data<float>(), epilogue, compute);
  });
}

// An `in` of 0 means depthwise.
void conv2d(benchmark::State& state) {
  const int64_t out = state.range(2);
  const int64_t in = state.range(1) != 0 ? state.range(1) : out;
  run_conv(
      state,
      {in, out, state.range(1) != 0 ? 1 : in, {1, state.range(3), state.range(3)}, {1, state.range(4), state.range(4)}},
      {1, state.range(0), state.range(0)});
}
BENCHMARK(conv2d)
    ->ArgNames({"side", "in", "out", "kernel", "stride"})
    ->Args({224, 3, 64, 7, 2})
    ->Args({224, 3, 32, 3, 2})
    ->Args({56, 64, 64, 3, 1})
    ->Args({28, 128, 128, 3, 1})
    ->Args({14, 256, 256, 3, 1})
    ->Args({7, 512, 512, 3, 1})
    ->Args({56, 128, 128, 3, 2})
    ->Args({14, 512, 512, 3, 2})
    ->Args({56, 64, 256, 1, 1})
    ->Args({56, 256, 64, 1, 1})
    ->Args({56, 256, 512, 1, 2})
    ->Args({14, 1024, 256, 1, 1})
    ->Args({7, 512, 2048, 1, 1})
    ->Args({112, 16, 96, 1, 1})
    ->Args({112, 32, 16, 1, 1})
    ->Args({56, 24, 144, 1, 1})
    ->Args({56, 144, 24, 1, 1})
    ->Args({112, 0, 32, 3, 1})
    ->Args({112, 0, 96, 3, 2})
    ->Args({56, 0, 144, 3, 1})
    ->Args({14, 0, 384, 3, 1})
    ->Args({28, 0, 240, 5, 1})
    ->Args({56, 0, 96, 7, 1});

// A stride above 1 upsamples, as in a vocoder.
void conv1d(benchmark::State& state) {
  run_conv(state,
           {state.range(1),
            state.range(2),
            1,
            {1, 1, state.range(3)},
            {1, 1, state.range(5)},
            {1, 1, state.range(4)},
            state.range(5) > 1},
           {1, 1, state.range(0)});
}
BENCHMARK(conv1d)
    ->ArgNames({"length", "in", "out", "kernel", "dilation", "up"})
    ->Args({51200, 32, 32, 3, 1, 1})
    ->Args({51200, 32, 32, 7, 12, 1})
    ->Args({12800, 64, 64, 5, 2, 1})
    ->Args({12000, 128, 128, 3, 1, 1})
    ->Args({12000, 128, 128, 7, 3, 1})
    ->Args({12000, 128, 128, 11, 5, 1})
    ->Args({200, 192, 384, 5, 1, 1})
    ->Args({51200, 32, 1, 7, 1, 1})
    ->Args({1600, 128, 64, 16, 1, 8})
    ->Args({12800, 64, 32, 8, 1, 4});

}  // namespace
}  // namespace whimbrel::cpu
