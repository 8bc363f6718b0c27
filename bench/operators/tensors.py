"""Operators that move, select and scatter elements."""

import numpy as np

from bench.operators.case import cases, constant, data, given, indices, ints

IMAGE = data(1, 3, 300, 300)
SQUARE = data(512, 512)
MAP = data(1, 64, 64, 64)
ROWS = given(np.random.default_rng(0).permutation(4096)[:1024, None], "int64")
CELLS = given(np.stack(np.divmod(np.random.default_rng(0).permutation(512 * 512)[:65536], 512), 1), "int64")
SHUFFLED = given(np.random.default_rng(0).permuted(np.tile(np.arange(512), (512, 1)), axis=1), "int64")

CASES = [
    *cases("Reshape", "256K", SQUARE, ints(-1)),
    *cases("Flatten Squeeze", "256K", MAP),
    *cases("Unsqueeze", "256K", SQUARE, ints(0)),
    *cases("Transpose", "matrix", SQUARE),
    *cases("Transpose", "heads", data(4, 128, 8, 64), perm=[0, 2, 1, 3]),
    *cases("Transpose", "to three channels last", IMAGE, perm=[0, 2, 3, 1]),
    *cases("Transpose", "from three channels last", data(1, 300, 300, 3), perm=[0, 3, 1, 2]),
    *cases("Concat", "channels", MAP, MAP, axis=1),
    *cases("Concat", "pairs", data(65536, 1), data(65536, 1), axis=1),
    *cases("Split", "channels", MAP, outputs=2, axis=1, num_outputs=2),
    *cases("Split", "boxes", data(65536, 4), outputs=4, axis=1, num_outputs=4),
    *cases("SplitToSequence", "rows", data(64, 4096)),
    *cases("SequenceConstruct", "two", SQUARE, SQUARE),
    *cases("Slice", "half of each row", data(4096, 64), ints(32), ints(64), ints(1)),
    *cases("Slice", "every other", SQUARE, ints(0), ints(512), ints(1), ints(2)),
    *cases("Slice", "backwards", SQUARE, ints(-1), ints(-1000), ints(1), ints(-1)),
    *(
        one
        for mode in ("constant", "reflect", "edge", "wrap")
        for one in cases("Pad", mode, MAP, ints(0, 0, 1, 1, 0, 0, 1, 1), mode=mode)
    ),
    *cases("Pad", "a fourth channel", data(300, 300, 3), ints(0, 0, 0, 0, 0, 1)),
    *cases("CenterCropPad", "image", IMAGE, ints(224, 320), axes=[2, 3]),
    *cases("Expand", "rows", data(1, 512), ints(512, 512)),
    *cases("Expand", "last of 3", data(65536, 1), ints(65536, 3)),
    *cases("Tile", "rows", data(64, 512), ints(8, 1)),
    *cases("Tile", "last of 2", data(65536, 2), ints(1, 2)),
    *cases("DepthToSpace", "by 2", MAP, blocksize=2),
    *cases("DepthToSpace", "pixel shuffle", MAP, blocksize=2, mode="CRD"),
    *cases("SpaceToDepth", "by 2", IMAGE, blocksize=2),
    *cases("Trilu", "upper", SQUARE),
    *cases("EyeLike", "256K", SQUARE, opset=21),
    *cases("ConstantOfShape", "256K", given([512, 512], "int64")),
    *cases("Range", "30K", given(0), given(30000), given(1)),
    *cases("OneHot", "100 classes", indices(100, 2048), constant(100, "int64"), constant([0, 1])),
    *cases("ReverseSequence", "time first", data(128, 16, 128), given(np.arange(16) * 8, "int64")),
    *cases("Gather", "embedding", data(4096, 256), indices(4096, 8, 128)),
    *cases("Gather", "last axis", SQUARE, indices(512, 256), axis=1),
    *cases("Gather", "one column", data(65536, 4), constant(2, "int64"), axis=1),
    *cases("Gather", "table", data(100), indices(100, 512, 256)),
    *cases("GatherElements", "last", SQUARE, SHUFFLED, axis=1),
    *cases("GatherElements", "first", SQUARE, indices(512, 512, 512), axis=0),
    *cases("GatherND", "rows", data(4096, 256), ROWS),
    *cases("GatherND", "cells", SQUARE, CELLS),
    *cases("ScatterElements", "last", SQUARE, SHUFFLED, SQUARE, axis=1),
    *cases("ScatterElements", "add", SQUARE, indices(512, 512, 512), SQUARE, axis=0, reduction="add"),
    *cases("ScatterElements", "max", SQUARE, indices(512, 512, 512), SQUARE, axis=1, reduction="max"),
    *cases("Scatter", "last", SQUARE, SHUFFLED, SQUARE, axis=1, opset=10),
    *cases("ScatterND", "rows", data(4096, 64), ROWS, data(1024, 64)),
    *cases("ScatterND", "cells", SQUARE, CELLS, data(65536)),
    *cases("ScatterND", "add to cells", SQUARE, CELLS, data(65536), reduction="add"),
    *cases("TensorScatter", "a step", data(1, 8, 512, 64), data(1, 8, 1, 64), given([100], "int64"), opset=24),
    *cases("Compress", "rows", data(16384, 16), data(16384, dtype="bool"), axis=0),
    *cases("Compress", "flat", SQUARE, data(512 * 512, dtype="bool")),
    *cases("NonZero", "matrix", SQUARE),
    *cases("Unique", "sorted", data(65536, low=0, high=120), outputs=4),
    *cases("Unique", "mostly distinct", indices(10**6, 200_000), outputs=4),
    *cases("Unique", "in order", data(65536, low=0, high=120), sorted=0),
    *cases("TopK", "100 of 256K", data(1, 512 * 512), ints(100), outputs=2),
    *cases("TopK", "5 of 1000", data(256, 1000), ints(5), outputs=2),
    *cases("TopK", "2 of 8", data(8192, 8), ints(2), outputs=2),
    *cases("TopK", "a full sort", data(16, 2048), ints(2048), outputs=2),
    *cases("TopK", "first axis", data(1000, 256), ints(5), outputs=2, axis=0),
]
