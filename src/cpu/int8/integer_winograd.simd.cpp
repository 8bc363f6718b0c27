#include "cpu/int8/integer_winograd.h"

#include "cpu/int8/integer_finish.h"

WHIMBREL_SIMD_BEGIN
namespace {

// Unsigned, so that it wraps: the lanes past a pixel's last channel hold anything.
using WordVec = uint16_t __attribute__((vector_size(sizeof(IntVec))));
using SignedWordVec = int16_t __attribute__((vector_size(sizeof(IntVec))));
using Sums = PanelFinisher::Sums;

constexpr int64_t kPoints = IntegerWinogradCall::kPoints;
constexpr int64_t kWords = 2 * kLanes;
// Modulo 2^32.
constexpr uint32_t kNinth = 0x38E38E39;
constexpr uint32_t kFortyFifth = 0xA4FA4FA5;
static_assert(kNinth * 9 == 1 && kFortyFifth * 45 == 1);

WHIMBREL_INLINE WordVec as_words(IntVec v) { return reinterpret_cast<WordVec>(v); }
WHIMBREL_INLINE void store_words(int16_t* to, WordVec v) { store_ints(to, reinterpret_cast<IntVec>(v)); }

WHIMBREL_INLINE WordVec shift_signed(WordVec v, int bits) {
  return reinterpret_cast<WordVec>(reinterpret_cast<SignedWordVec>(v) >> bits);
}

// The values at a point and at its negative.
WHIMBREL_INLINE void store_pair(int16_t* to, int64_t stride, WordVec even, WordVec odd) {
  store_words(to, even + odd);
  store_words(to + stride, even - odd);
}

// No value grows more than 50 times.
void transform_input(const int16_t* const (&pixels)[kPoints], int64_t channels, int16_t* out, int64_t stride) {
  for (int64_t c = 0; c < channels; c += kWords, out += kWords) {
    WordVec d[kPoints];
    WHIMBREL_UNROLL
    for (int i = 0; i < kPoints; ++i) d[i] = as_words(load_ints(pixels[i] + c));
    store_words(out, 4 * (d[0] - d[6]) + 21 * (d[4] - d[2]));
    store_pair(out + stride, stride, 4 * (d[2] + d[6]) - 17 * d[4], 4 * (d[1] + d[5]) - 17 * d[3]);
    store_pair(out + 3 * stride, stride, d[2] - 5 * d[4] + 4 * d[6], 2 * d[1] - 10 * d[3] + 8 * d[5]);
    store_pair(out + 5 * stride, stride, 8 * d[2] - 10 * d[4] + 2 * d[6], 4 * d[1] - 5 * d[3] + d[5]);
    store_words(out + 7 * stride, 4 * (d[7] - d[1]) + 21 * (d[3] - d[5]));
  }
}

void multiply_rows(const int16_t* rows, int64_t row_words, const int16_t* panel, int64_t depth, Sums& out) {
  Sums sums;
  WHIMBREL_UNROLL
  for (int i = 0; i < kIntegerTileRows * kIntegerVectors; ++i)
    sums[i / kIntegerVectors][i % kIntegerVectors] = IntVec{};
  const auto step = [&](int64_t pair) __attribute__((always_inline)) {
    IntVec weights[kIntegerVectors];
    WHIMBREL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v) weights[v] = load_ints(panel + (pair * kIntegerVectors + v) * kWords);
    WHIMBREL_UNROLL
    for (int r = 0; r < kIntegerTileRows; ++r)
      accumulate_words(sums[r], splat_four_bytes(rows + r * row_words + 2 * pair), weights);
  };
  for (; depth >= 4; depth -= 4, rows += 4, panel += 4 * kIntegerPanel) {
    step(0);
    step(1);
  }
  if (depth > 0) step(0);
  WHIMBREL_UNROLL
  for (int i = 0; i < kIntegerTileRows * kIntegerVectors; ++i)
    out[i / kIntegerVectors][i % kIntegerVectors] = sums[i / kIntegerVectors][i % kIntegerVectors];
}

template <int kOutputs>
void transform_output(const Sums (&products)[kPoints], int64_t row, const IntVec* bias, Sums& out) {
  WHIMBREL_UNROLL
  for (int v = 0; v < kIntegerVectors; ++v) {
    UintVec m[kPoints];
    WHIMBREL_UNROLL
    for (int i = 0; i < kPoints; ++i) m[i] = reinterpret_cast<UintVec>(products[i][row][v]);
    // For the even outputs, and for the odd ones.
    const UintVec ones[] = {(m[1] + m[2]) * (kNinth * -4U), (m[1] - m[2]) * (kNinth * -4U)};
    const UintVec twos[] = {(m[3] + m[4]) * kFortyFifth, (m[3] - m[4]) * kFortyFifth};
    const UintVec halves[] = {(m[5] + m[6]) * kFortyFifth, (m[5] - m[6]) * kFortyFifth};
    WHIMBREL_UNROLL
    for (int j = 0; j < kOutputs; ++j) {
      UintVec eightfold = ones[j % 2] + (twos[j % 2] << j) + (halves[j % 2] << (kOutputs - 1 - j));
      if (j == 0) eightfold += 2 * m[0];
      if (j == kOutputs - 1) eightfold += 2 * m[7];
      out[j][v] = wrapping_add(reinterpret_cast<IntVec>(eightfold) >> 3, bias[v]);
    }
  }
}

// Its first output, counted over the whole batch, and how many of its outputs exist.
struct TilePlace {
  int64_t row;
  int64_t rows;
};

// A pixel past the line's end meets only zero weights or outputs that do not exist, so any other can stand in for it.
TilePlace transform_tile(const IntegerWinogradCall& call, int64_t tile, int16_t* out, int64_t stride) {
  const int64_t channels = call.weights.spec().in_channels;
  const int64_t dilation = call.weights.spec().dilations[2];
  const int64_t line = tile / call.line_tiles;
  const int64_t in_line = tile % call.line_tiles;
  const int64_t start = in_line / dilation * dilation * call.outputs() + in_line % dilation;
  for (int64_t segment = 0; segment < call.segments; ++segment) {
    const int16_t* pixels[kPoints];
    for (int64_t i = 0; i < kPoints; ++i) {
      const int64_t pixel = std::min(start + (segment * call.taps + i) * dilation, call.input.length - 1);
      pixels[i] = call.input.data + (line * call.input.length + pixel) * channels;
    }
    transform_input(pixels, channels, out + segment * channels, stride);
  }
  return {line * call.out_length + start,
          std::clamp<int64_t>(divide_up(call.out_length - start, dilation), 0, call.outputs())};
}

}  // namespace

void winograd_panel(const IntegerWinogradCall& call, int64_t panel) {
  const IntegerWeights& weights = call.weights;
  const int64_t channels = weights.spec().in_channels;
  const int64_t first = panel * kIntegerPanel;
  const int64_t columns = std::min(kIntegerPanel, weights.spec().out_channels - first);
  const int64_t width = round_up(columns, kLanes);
  const int8_t* packed = weights.panels(0) + first * weights.padded_depth();
  WordVec zeros[kIntegerVectors] = {};
  for (int64_t i = 0; i < 2 * columns; ++i)
    zeros[i / kWords][i % kWords] =
        static_cast<uint16_t>(entry_of(call.product.w_zero, first + i / 2, 0) - weights.shift());

  const int64_t stride = call.depth() * kIntegerPanel;
  int16_t* out = call.transformed_weights + panel * kPoints * stride;
  for (int64_t segment = 0; segment < call.segments; ++segment) {
    const int64_t taps = std::min(call.taps, weights.spec().kernel[2] - segment * call.taps);
    for (int64_t c = 0; c < channels; c += 2) {
      for (int64_t v = 0; v < kIntegerVectors; ++v, out += kWords) {
        WordVec g[5] = {};
        for (int64_t t = 0; t < taps && v * kLanes < width; ++t)
          g[t] = as_words(load_byte_pairs(packed + ((segment * call.taps + t) * channels + c) * width + v * kWords)) -
                 zeros[v];
        // At a half, the polynomial is scaled by 2^(taps - 1).
        const int shift = 5 - static_cast<int>(call.taps);
        store_words(out, g[0]);
        store_pair(out + stride, stride, g[0] + g[2] + g[4], g[1] + g[3]);
        store_pair(out + 3 * stride, stride, g[0] + 4 * g[2] + 16 * g[4], 2 * g[1] + 8 * g[3]);
        store_pair(out + 5 * stride, stride, shift_signed(16 * g[0] + 4 * g[2] + g[4], shift),
                   shift_signed(8 * g[1] + 2 * g[3], shift));
        store_words(out + 7 * stride, g[call.taps - 1]);
      }
    }
  }
}

void winograd_tiles(const IntegerWinogradCall& call, int64_t first, int64_t count, int16_t* scratch) {
  const ConvSpec& spec = call.weights.spec();
  const int64_t groups = divide_up(count, kIntegerTileRows);
  const int64_t row_words = call.row_words();
  const int64_t point_words = groups * kIntegerTileRows * row_words;
  TilePlace places[kMostWinogradTiles];
  for (int64_t t = 0; t < groups * kIntegerTileRows; ++t)
    places[t] = transform_tile(call, first + std::min(t, count - 1), scratch + t * row_words, point_words);

  const auto transform = call.taps == 3   ? transform_output<6>
                         : call.taps == 4 ? transform_output<5>
                                          : transform_output<4>;
  PanelFinisher finisher(call.product, spec.out_channels, spec.dilations[2]);
  Sums products[kMostWinogradTiles / kIntegerTileRows][kPoints];
  // The value at infinity is a segment's last tap, which a short segment lacks.
  const int64_t last_depth = spec.kernel[2] / call.taps * spec.in_channels;
  const int16_t* panel = call.transformed_weights;
  for (int64_t column = 0; column < spec.out_channels; column += kIntegerPanel) {
    const int64_t columns = std::min(kIntegerPanel, spec.out_channels - column);
    finisher.begin_panel(column, columns);
    for (int64_t point = 0, fetched = 0; point < kPoints; ++point, panel += call.depth() * kIntegerPanel) {
      for (int64_t group = 0; group < groups; ++group, ++fetched) {
        if (fetched < count) finisher.prefetch(places[fetched].row, places[fetched].rows);
        multiply_rows(scratch + point * point_words + group * kIntegerTileRows * row_words, row_words, panel,
                      point + 1 < kPoints ? call.depth() : last_depth, products[group][point]);
      }
    }
    IntVec bias[kIntegerVectors] = {};
    for (int64_t v = 0; v * kLanes < columns; ++v)
      bias[v] = as_int(finisher.load_list(call.product.integer_bias, v, 0));
    for (int64_t t = 0; t < count; ++t) {
      Sums sums;
      transform(products[t / kIntegerTileRows], t % kIntegerTileRows, bias, sums);
      if (places[t].rows > 0) finisher.finish(sums, places[t].row, places[t].rows);
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(winograd_panel, decltype(transform_winograd_panel))
WHIMBREL_SIMD_DECLARE(winograd_tiles, decltype(multiply_winograd_tiles))

void transform_winograd_panel(const IntegerWinogradCall& call, int64_t panel) {
  WHIMBREL_SIMD_PICK(winograd_panel)(call, panel);
}

void multiply_winograd_tiles(const IntegerWinogradCall& call, int64_t first, int64_t count, int16_t* scratch) {
  WHIMBREL_SIMD_PICK(winograd_tiles)(call, first, count, scratch);
}

}  // namespace whimbrel::cpu
#endif
