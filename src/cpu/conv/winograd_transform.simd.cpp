#include "cpu/conv/winograd_transform.h"

#include <array>

#include "cpu/activation/activate.h"

WHIMBREL_SIMD_BEGIN
namespace {

template <int kPoints>
struct Coefficients {
  static constexpr int kPairs = kPoints / 2 - 1;

  // others[j] is the product of (y - p^2) over every pair but j, lowest power first; others[kPairs] leaves out none.
  float others[kPairs + 1][kPairs + 1] = {};
  float powers[kPairs][kPoints] = {};
};

template <int kPoints>
constexpr Coefficients<kPoints> make_coefficients() {
  constexpr int kPairs = kPoints / 2 - 1;
  const std::array<double, 4> pairs = winograd_pairs(kPoints);
  Coefficients<kPoints> result;
  for (int j = 0; j <= kPairs; ++j) {
    double product[kPairs + 1] = {1};
    for (int other = 0; other < kPairs; ++other) {
      for (int i = kPairs; i >= 0 && other != j; --i) {
        product[i] = (i > 0 ? product[i - 1] : 0) - pairs[other] * pairs[other] * product[i];
      }
    }
    for (int i = 0; i <= kPairs; ++i) result.others[j][i] = static_cast<float>(product[i]);
  }
  for (int j = 0; j < kPairs; ++j) {
    double power = 1;
    for (int i = 0; i < kPoints; ++i, power *= pairs[j]) result.powers[j][i] = static_cast<float>(power);
  }
  return result;
}

template <int kPoints>
constexpr Coefficients<kPoints> kCoefficients = make_coefficients<kPoints>();

// factor * x + sum, for a factor that the compiler knows.
WHIMBREL_INLINE Vec add_multiple(float factor, Vec x, Vec sum) {
  return factor == 1 ? sum + x : factor == -1 ? sum - x : fma(splat(factor), x, sum);
}

// Weighs every second value by a monic polynomial's coefficients.
WHIMBREL_INLINE Vec weigh_alternate(const float* coefficients, int degree, const Vec* values) {
  Vec sum = values[2 * degree];
  WHIMBREL_UNROLL
  for (int i = 0; i < degree; ++i) sum = add_multiple(coefficients[i], values[2 * i], sum);
  return sum;
}

// The two points of a pair share their even and odd parts.
template <int kPoints>
WHIMBREL_INLINE void to_points(const Vec (&values)[kPoints], Vec (&points)[kPoints]) {
  constexpr int kPairs = kPoints / 2 - 1;
  constexpr const auto& kTable = kCoefficients<kPoints>;
  points[0] = weigh_alternate(kTable.others[kPairs], kPairs, values);
  WHIMBREL_UNROLL
  for (int j = 0; j < kPairs; ++j) {
    const Vec even = weigh_alternate(kTable.others[j], kPairs - 1, values + 2);
    const Vec odd = weigh_alternate(kTable.others[j], kPairs - 1, values + 1);
    points[2 * j + 1] = add_multiple(kTable.powers[j][1], odd, even);
    points[2 * j + 2] = add_multiple(-kTable.powers[j][1], odd, even);
  }
  points[kPoints - 1] = weigh_alternate(kTable.others[kPairs], kPairs, values + 1);
}

template <int kPoints, int kOutputs>
WHIMBREL_INLINE void from_points(const Vec (&points)[kPoints], Vec (&outputs)[kOutputs]) {
  WHIMBREL_UNROLL
  for (int i = 0; i < kOutputs; ++i) {
    const bool starts = i == 0 || i == kOutputs - 1;
    outputs[i] = points[i == 0 ? 0 : kPoints - 1];
    WHIMBREL_UNROLL
    for (int j = 0; j < kPoints / 2 - 1; ++j) {
      const Vec part = i % 2 == 0 ? points[2 * j + 1] + points[2 * j + 2] : points[2 * j + 1] - points[2 * j + 2];
      const float power = kCoefficients<kPoints>.powers[j][i];
      outputs[i] = j == 0 && !starts ? part * power : add_multiple(power, part, outputs[i]);
    }
  }
}

// Sums of squares. A tile below the first needs no closer look.
constexpr float kHarmlessEnergy = 1e6F;
constexpr float kWidestEnergyRatio = 1e5F;
constexpr float kMostEnergyBesideZeros = 1e12F;

bool is_balanced(const float* const* pixels, int count, int64_t channels, const float* padding) {
  float least = kMostEnergyBesideZeros * kMostEnergyBesideZeros;
  float most = 0;
  for (int i = 0; i < count; ++i) {
    if (pixels[i] == padding) continue;
    Vec squares{};
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const Vec value = load_up_to(pixels[i] + channel, channels - channel);
      squares = fma(value, value, squares);
    }
    const float energy = reduce_sum(squares);
    if (energy != energy) return false;
    const float floor = energy == 0 ? kMostEnergyBesideZeros / kWidestEnergyRatio : energy;
    least = floor < least ? floor : least;
    most = energy > most ? energy : most;
  }
  return most <= least * kWidestEnergyRatio;
}

template <int kAxes, int kPoints>
bool transform_input(const InputTile& tile) {
  constexpr int kRows = kAxes == 2 ? kPoints : 1;
  const float* pixels[kRows * kPoints];
  for (int y = 0; y < kRows; ++y) {
    const uint32_t inside = (tile.rows_inside >> y & 1) != 0 ? tile.columns_inside : 0;
    WHIMBREL_UNROLL
    for (int x = 0; x < kPoints; ++x) {
      pixels[y * kPoints + x] =
          (inside >> x & 1) != 0 ? tile.in + (tile.origin + y * tile.row_step + x * tile.column_step) : tile.zeros;
    }
  }
  const int64_t stride = tile.point_stride;
  Vec energy{};
  for (int64_t channel = 0; channel < tile.channels; channel += kLanes) {
    Vec half_done[kRows][kPoints];
    Vec values[kPoints];
    for (int y = 0; y < kRows; ++y) {
      WHIMBREL_UNROLL
      for (int x = 0; x < kPoints; ++x)
        values[x] = load_up_to(pixels[y * kPoints + x] + channel, tile.channels - channel);
      Vec squares = values[0] * values[0];
      WHIMBREL_UNROLL
      for (int x = 1; x < kPoints; ++x) squares = fma(values[x], values[x], squares);
      energy += squares;
      to_points(values, half_done[y]);
    }
    float* out = tile.points + channel;
    if constexpr (kAxes == 1) {
      WHIMBREL_UNROLL
      for (int x = 0; x < kPoints; ++x) store(out + x * stride, half_done[0][x]);
    } else {
      for (int x = 0; x < kPoints; ++x, out += stride) {
        Vec points[kPoints];
        WHIMBREL_UNROLL
        for (int y = 0; y < kPoints; ++y) values[y] = half_done[y][x];
        to_points(values, points);
        WHIMBREL_UNROLL
        for (int y = 0; y < kPoints; ++y) store(out + y * kPoints * stride, points[y]);
      }
    }
  }
  return reduce_sum(energy) <= kHarmlessEnergy || is_balanced(pixels, kRows * kPoints, tile.channels, tile.zeros);
}

// The values at all the points along the width, for each row of outputs.
template <int kAxes, int kPoints, int kOutputs>
WHIMBREL_INLINE void load_output_rows(const float* from, int64_t stride, Vec (*rows)[kPoints]) {
  if constexpr (kAxes == 1) {
    WHIMBREL_UNROLL
    for (int x = 0; x < kPoints; ++x) rows[0][x] = load(from + x * stride);
  } else {
    for (int x = 0; x < kPoints; ++x, from += stride) {
      Vec points[kPoints];
      Vec outputs[kOutputs];
      WHIMBREL_UNROLL
      for (int y = 0; y < kPoints; ++y) points[y] = load(from + y * kPoints * stride);
      from_points(points, outputs);
      WHIMBREL_UNROLL
      for (int y = 0; y < kOutputs; ++y) rows[y][x] = outputs[y];
    }
  }
}

template <int kAxes, int kPoints, int kOutputs>
void transform_output(const OutputTile& tile) {
  const Epilogue& epilogue = tile.epilogue;
  const SplitActivation split = split_activation(epilogue.activation);
  const int64_t rows = kAxes == 2 ? tile.rows : 1;
  for (int64_t channel = 0; channel < tile.channels; channel += kLanes) {
    const int64_t lanes = tile.channels - channel;
    Vec half_done[kAxes == 2 ? kOutputs : 1][kPoints];
    load_output_rows<kAxes, kPoints, kOutputs>(tile.points + channel, tile.point_stride, half_done);
    const Vec bias = epilogue.bias != nullptr ? load_up_to(epilogue.bias + channel, lanes) : Vec{};
    for (int64_t y = 0; y < rows; ++y) {
      Vec outputs[kOutputs];
      from_points(half_done[y], outputs);
      WHIMBREL_UNROLL
      for (int x = 0; x < kOutputs; ++x) {
        if (x >= tile.columns) continue;
        const int64_t offset = y * tile.row_step + x * tile.column_step + channel;
        Vec value = outputs[x] + bias;
        if (epilogue.residual != nullptr) value += load_up_to(epilogue.residual + offset, lanes);
        store_up_to(tile.out + offset, clamp(value, splat(split.low), splat(split.high)), lanes);
      }
    }
  }
  for (int64_t y = 0; y < rows && split.deferred; ++y) {
    float* out = tile.out + y * tile.row_step;
    activate_rows(epilogue.activation, out, out, tile.columns, tile.channels, tile.column_step);
  }
}

template <int kAxes, int kPoints, int kOutputs>
constexpr WinogradForm kForm{kAxes, kPoints, kOutputs, transform_input<kAxes, kPoints>,
                             transform_output<kAxes, kPoints, kOutputs>};

}  // namespace

const WinogradForms& winograd_forms() {
  static constexpr WinogradForms kForms{kForm<2, 4, 2>, kForm<2, 6, 4>,  kForm<1, 4, 2>, kForm<1, 8, 6>,
                                        kForm<1, 8, 4>, kForm<1, 10, 4>, kForm<1, 10, 5>};
  return kForms;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(winograd_forms, decltype(winograd_forms))

const WinogradForms& winograd_forms() { return WHIMBREL_SIMD_PICK(winograd_forms)(); }

}  // namespace whimbrel::cpu
#endif
