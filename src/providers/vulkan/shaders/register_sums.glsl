// The sums of tiled_product.comp, in registers. An invocation has kEach quads of rows by kEach quads of columns, which
// lie kSide quads apart, so that neighbours read neighbouring vectors.
layout(constant_id = 10) const int kEach = 2;
const int kSide = kQuads / kEach;
const int kRows = 4 * kEach;

#define ROW_QUAD(i) (THREAD / kSide + (i) * kSide)
#define COLUMN_QUAD(j) (THREAD % kSide + (j) * kSide)

Factors sums[kRows * kEach];
#if INTEGER
Factors row_sums[kEach], column_sums[kEach];
int words = 0;
#endif

void clear_sums() {
  EACH(r, kRows) EACH(j, kEach) sums[r * kEach + j] = Factors(0);
#if INTEGER
  EACH(i, kEach) row_sums[i] = column_sums[i] = Factors(0);
#endif
}

void add_to_sums(int deep) {
#if HALF
  Stored halves[kRows * kEach];
  EACH(r, kRows) EACH(j, kEach) halves[r * kEach + j] = Stored(0);
#endif
  for (int k = 0; k < deep; ++k) {
    Stored left[kEach], right[kEach];
    EACH(i, kEach) {
      left[i] = a_tile[k * kStride + ROW_QUAD(i)];
      right[i] = b_tile[k * kStride + COLUMN_QUAD(i)];
    }
#if INTEGER
    EACH(r, kRows) EACH(j, kEach) sums[r * kEach + j] += times(left[r >> 2][r & 3], right[j]);
    EACH(i, kEach) {
      row_sums[i] += times(kOnes, left[i]);
      column_sums[i] += times(kOnes, right[i]);
    }
    ++words;
#elif HALF
    EACH(r, kRows) EACH(j, kEach) halves[r * kEach + j] += left[r >> 2][r & 3] * right[j];
#else
    EACH(r, kRows) EACH(j, kEach) sums[r * kEach + j] += left[r >> 2][r & 3] * right[j];
#endif
  }
#if HALF
  EACH(r, kRows) EACH(j, kEach) sums[r * kEach + j] += Factors(halves[r * kEach + j]);
#endif
}

void store_sums(int top, int left) {
  ivec4 offsets[kEach];
  EACH(j, kEach) offsets[j] = ivec4(FOUR(OUT_OFFSET, left + 4 * COLUMN_QUAD(j)));
#if INTEGER
  uvec4 column_zeros[kEach];
  EACH(j, kEach) column_zeros[j] = uvec4(FOUR(b_zero, left + 4 * COLUMN_QUAD(j)));
  EACH(r, kRows) {
    uint row_zero = a_zero(top + 4 * ROW_QUAD(r >> 2) + (r & 3));
    EACH(j, kEach) {
      sums[r * kEach + j] =
          CENTRED(sums[r * kEach + j], words, row_sums[r >> 2][r & 3], row_zero, column_sums[j], column_zeros[j]);
    }
  }
#endif
  // The sums move up a row at a time: an index that varies would take them out of the registers, and unrolling would
  // repeat the activation's code for each.
  [[dont_unroll]] for (int r = 0; r < kRows; ++r) {
    EACH(j, kEach) store(top + 4 * ROW_QUAD(r >> 2) + (r & 3), left + 4 * COLUMN_QUAD(j), offsets[j], sums[j]);
    EACH(i, kRows - 1) EACH(j, kEach) sums[i * kEach + j] = sums[(i + 1) * kEach + j];
  }
}
