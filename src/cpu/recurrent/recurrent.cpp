#include "cpu/recurrent/recurrent.h"

#include <algorithm>

#include "base/threads/denormals.h"
#include "cpu/gemm/block.h"
#include "whimbrel/shape.h"

namespace whimbrel::cpu {
namespace {

// The multiply-adds of a direction below which a thread of its own is not worth waking.
constexpr double kThreadWork = 1 << 17;

// Fewer rows than this do not repay reading the weights once more.
constexpr int64_t kSliceRows = 2;

// One direction's walk over the steps, for the rows of the batch from `begin` to `end`.
template <class T>
class Sweep {
 public:
  Sweep(const Recurrence<T>& layer, std::span<const Direction<T>> directions, int64_t index, int64_t begin, int64_t end,
        Compute& compute)
      : layer_(layer),
        direction_(directions[index]),
        index_(index),
        begin_(begin),
        end_(end),
        directions_(static_cast<int64_t>(directions.size())),
        size_(direction_.cell.size),
        width_(size_ * static_cast<int64_t>(layer.kind)),
        compute_(compute) {
    const int64_t states = round_up((end - begin) * size_, kAlignment / sizeof(T));
    const int64_t sums = states * static_cast<int64_t>(layer.kind);
    space_ = compute.scratch<T>(2 * states + sums + 2 * width_);
    hidden_ = space_.data();
    memory_ = hidden_ + states;
    recurrent_ = memory_ + states;
    bias_ = direction_.bias != nullptr ? direction_.bias : recurrent_ + sums;
    if (direction_.bias == nullptr) std::fill_n(recurrent_ + sums, 2 * width_, 0);
    choose_functions();
  }

  void run(T* gates) {
    const FlushDenormals flush;
    for (int64_t b = begin_; b < end_; ++b) {
      copy_row(layer_.initial_hidden, state_offset(b), hidden_ + own(b));
      copy_row(layer_.initial_memory, state_offset(b), memory_ + own(b));
    }
    for (int64_t step = 0; step < layer_.steps; ++step) {
      if (step % 16 == 15) compute_.check_stop();
      const int64_t time = direction_.reverse ? layer_.steps - 1 - step : step;
      advance(gates, time, step);
      for (int64_t b = begin_; b < end_ && layer_.y != nullptr; ++b) {
        const int64_t row = layer_.batch_first ? (b * layer_.steps + time) * directions_ + index_
                                               : (time * directions_ + index_) * layer_.batch + b;
        copy_row(time < length(b) ? hidden_ : nullptr, own(b), layer_.y + row * size_);
      }
    }
    for (int64_t b = begin_; b < end_; ++b) {
      const bool ran = length(b) > 0;
      if (layer_.last_hidden) copy_row(ran ? hidden_ : nullptr, own(b), layer_.last_hidden + state_offset(b));
      if (layer_.last_memory) copy_row(ran ? memory_ : nullptr, own(b), layer_.last_memory + state_offset(b));
    }
  }

 private:
  using Step = void (*)(const Cell&, const CellRow<T>&);

  void choose_functions() {
    first_ = layer_.kind == CellKind::Rnn ? rnn_step<T> : layer_.kind == CellKind::Gru ? gru_gates<T> : lstm_step<T>;
    if constexpr (std::is_same_v<T, float>) {
      const Cell& cell = direction_.cell;
      if (layer_.kind == CellKind::Rnn || cell.f.kind != GateFunction::Sigmoid || cell.g.kind != GateFunction::Tanh)
        return;
      if (layer_.kind == CellKind::Gru) {
        first_ = default_gru_gates;
        second_ = default_gru_update;
      } else if (cell.h.kind == GateFunction::Tanh && !cell.input_forget && direction_.peepholes == nullptr) {
        first_ = default_lstm_step;
      }
    }
  }

  void advance(T* gates, int64_t time, int64_t step) {
    const auto for_rows = [&](Step function, const T* recurrent, int64_t stride) {
      for (int64_t b = begin_; b < end_; ++b) {
        if (time >= length(b)) continue;
        T* row = gates + (layer_.batch_first ? b * layer_.steps + time : time * layer_.batch + b) * width_;
        function(direction_.cell, {row, recurrent + (b - begin_) * stride, bias_, direction_.peepholes,
                                   hidden_ + own(b), memory_ + own(b)});
      }
    };
    const Projection<T>* candidate = direction_.projections.candidate;
    direction_.projections.hidden->apply(hidden_, end_ - begin_, recurrent_, step, compute_);
    for_rows(first_, recurrent_, candidate != nullptr ? 2 * size_ : width_);
    if (layer_.kind != CellKind::Gru) return;
    if (candidate == nullptr) return for_rows(second_, recurrent_ + 2 * size_, width_);
    candidate->apply(memory_, end_ - begin_, recurrent_, step, compute_);
    for_rows(second_, recurrent_, size_);
  }

  int64_t own(int64_t b) const { return (b - begin_) * size_; }
  int64_t length(int64_t b) const { return layer_.lengths != nullptr ? layer_.lengths[b] : layer_.steps; }

  int64_t state_offset(int64_t b) const {
    return (layer_.batch_first ? b * directions_ + index_ : index_ * layer_.batch + b) * size_;
  }

  // A null source gives zeros.
  void copy_row(const T* source, int64_t offset, T* target) const {
    source != nullptr ? std::copy_n(source + offset, size_, target) : std::fill_n(target, size_, T{0});
  }

  const Recurrence<T>& layer_;
  const Direction<T>& direction_;
  int64_t index_;
  int64_t begin_;
  int64_t end_;
  int64_t directions_;
  int64_t size_;
  int64_t width_;
  Compute& compute_;
  Scratch<T> space_;
  T* hidden_;
  T* memory_;
  T* recurrent_;
  const T* bias_;
  Step first_ = nullptr;
  Step second_ = gru_update<T>;
};

}  // namespace

template <class T>
void recur(const Recurrence<T>& layer, std::span<const Direction<T>> directions, Compute& compute) {
  const int64_t size = directions.front().cell.size;
  const int64_t gate_count = element_count({layer.steps, layer.batch, size, static_cast<int64_t>(layer.kind)});
  const auto project = [&](int64_t index, Compute& threads) {
    Scratch<T> gates = threads.scratch<T>(gate_count);
    if (gate_count > 0)
      directions[index].projections.input->apply(layer.x, layer.steps * layer.batch, gates.data(), 0, threads);
    return gates;
  };
  const double work = static_cast<double>(gate_count) * static_cast<double>(size);
  const auto ways = static_cast<int64_t>(directions.size());
  const int64_t most_slices =
      directions.front().projections.hidden->rows_are_independent() ? layer.batch / kSliceRows : 1;
  const int64_t slices = std::max<int64_t>(std::min(compute.threads() / ways, most_slices), 1);
  if (ways * slices == 1 || compute.threads() == 1 || work < kThreadWork) {
    for (int64_t i = 0; i < ways; ++i)
      Sweep<T>(layer, directions, i, 0, layer.batch, compute).run(project(i, compute).data());
    return;
  }
  // With a thread for each direction, each keeps its own sums in its own cache.
  Scratch<T> gates[2];
  const bool shared = compute.threads() > ways;
  for (int64_t i = 0; i < ways && shared; ++i) gates[i] = project(i, compute);
  compute.parallel_for(ways * slices, [&](int64_t task, int /*worker*/) {
    Compute alone = compute.serial();
    const int64_t i = task / slices;
    const int64_t slice = task % slices;
    if (!shared) gates[i] = project(i, alone);
    Sweep<T>(layer, directions, i, layer.batch * slice / slices, layer.batch * (slice + 1) / slices, alone)
        .run(gates[i].data());
  });
}

template void recur(const Recurrence<float>&, std::span<const Direction<float>>, Compute&);
template void recur(const Recurrence<double>&, std::span<const Direction<double>>, Compute&);

}  // namespace whimbrel::cpu
