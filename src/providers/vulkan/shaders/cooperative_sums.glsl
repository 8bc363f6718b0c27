// The sums of tiled_product.comp, in cooperative matrices. Each of four subgroups has a quarter of the tile.
layout(constant_id = 10) const int kMatrixRows = 16;
layout(constant_id = 11) const int kMatrixColumns = 16;
layout(constant_id = 12) const int kMatrixDepth = 16;
const int kDown = kTile / 2 / kMatrixRows;
const int kAcross = kTile / 2 / kMatrixColumns;

#define Sums coopmat<float, gl_ScopeSubgroup, kMatrixRows, kMatrixColumns, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, kMatrixRows, kMatrixDepth, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kMatrixDepth, kMatrixColumns, gl_MatrixUseB>
#define ROW(i) (int(gl_SubgroupID) / 2 * (kTile / 2) + (i) * kMatrixRows)
#define COLUMN(j) (int(gl_SubgroupID) % 2 * (kTile / 2) + (j) * kMatrixColumns)

Sums sums[kDown * kAcross];
// Which invocation holds which element of a matrix is not specified, so the sums leave through here.
shared vec4 sum_tile[kTile * kQuads];

void clear_sums() { EACH(i, kDown * kAcross) sums[i] = Sums(0.0); }

void add_to_sums(int deep) {
  for (int k = 0; k < deep; k += kMatrixDepth) {
    Right right[kAcross];
    EACH(j, kAcross) {
      coopMatLoad(right[j], b_tile, k * kStride + COLUMN(j) / 4, kStride, gl_CooperativeMatrixLayoutRowMajor);
    }
    EACH(i, kDown) {
      Left left;
      coopMatLoad(left, a_tile, k * kStride + ROW(i) / 4, kStride, gl_CooperativeMatrixLayoutColumnMajor);
      EACH(j, kAcross) sums[i * kAcross + j] = coopMatMulAdd(left, right[j], sums[i * kAcross + j]);
    }
  }
}

void store_sums(int top, int left) {
  EACH(i, kDown) EACH(j, kAcross) {
    coopMatStore(sums[i * kAcross + j], sum_tile, ROW(i) * kQuads + COLUMN(j) / 4, kQuads,
                 gl_CooperativeMatrixLayoutRowMajor);
  }
  barrier();
  int column = left + 4 * (THREAD % kQuads);
  ivec4 offsets = ivec4(FOUR(OUT_OFFSET, column));
  [[dont_unroll]] for (int at = THREAD; at < kTile * kQuads; at += int(gl_WorkGroupSize.x)) {
    store(top + at / kQuads, column, offsets, sum_tile[at]);
  }
}
