"""Products, convolutions, pools, normalisations, attention, recurrence, vision and signals."""

import numpy as np

from bench.operators.case import Case, Input, cases, constant, data, given, indices, ints, weights

MAP = data(1, 64, 56, 56)
GREY = data(1, 1, 480, 640)
TOKENS = data(2, 128, 384)
HEADS = data(1, 8, 256, 64)
MATRICES = given(np.eye(3) + np.random.default_rng(0).random((2048, 3, 3)) / 4)
HIDDEN = weights(384)
CHANNELS = weights(64, low=0.5, high=1)


def conv(label: str, x: tuple[int, ...], w: tuple[int, ...], dilation: int = 1, stride: int = 1) -> list[Case]:
    axes = len(w) - 2
    attributes = {"pads": [size // 2 * dilation for size in w[2:]] * 2, "group": x[1] // w[1]}
    attributes |= {"dilations": [dilation] * axes, "strides": [stride] * axes}
    return [Case("Conv", label, [data(*x), weights(*w), weights(w[0])], attributes)]


def boxes(*shape: int, size: float = 1, dtype: str | None = None) -> Input:
    random = np.random.default_rng(0)
    corners = random.uniform(0, 0.8, (*shape, 2))
    return given(np.concatenate([corners, corners + random.uniform(0.02, 0.2, corners.shape)], -1) * size, dtype)


def recurrent(operator: str, gates: int) -> list[Case]:
    w, r = weights(1, gates * 128, 64), weights(1, gates * 128, 128)
    return [
        one
        for batch in (1, 16)
        for one in cases(operator, f"batch of {batch}", data(64, batch, 64), w, r, hidden_size=128, opset=21)
    ]


PRODUCTS = [
    *cases("MatMul", "weights", data(128, 384), weights(384, 384)),
    *cases("MatMul", "one row", data(1, 1024), weights(1024, 1024)),
    *cases("MatMul", "batched", data(8, 128, 64), data(8, 64, 128)),
    *cases("MatMul", "3x3 transforms", data(4096, 3, 3), data(4096, 3, 3)),
    *cases("MatMul", "a column", data(1024, 512), data(512)),
    *cases("Gemm", "transB", data(256, 256), weights(256, 256), weights(256), transB=1),
    *cases("Gemm", "transA", data(256, 256), data(256, 256), transA=1),
    *cases("ms.FusedGemm", "Relu", data(128, 384), weights(384, 384), HIDDEN, activation="Relu"),
    *cases("ms.FusedMatMul", "scores", HEADS, HEADS, transB=1, alpha=0.125),
    *cases("Einsum", "scores", HEADS, HEADS, equation="bhqd,bhkd->bhqk"),
    *cases("Einsum", "row dots", TOKENS, TOKENS, equation="bsd,bsd->bs"),
    *cases("Det", "3x3", MATRICES, opset=21),
    *cases("ms.Inverse", "3x3", MATRICES),
    *cases("ms.CDist", "euclidean", data(256, 64), weights(512, 64), metric="euclidean"),
]
CONVOLUTIONS = [
    *conv("3x3", (1, 64, 28, 28), (64, 64, 3, 3)),
    *conv("pointwise", (1, 128, 28, 28), (128, 128, 1, 1)),
    *conv("stem", (1, 3, 224, 224), (32, 3, 3, 3), stride=2),
    *conv("one channel", (1, 1, 480, 640), (1, 1, 5, 5)),
    *conv("to three channels", (1, 32, 128, 128), (3, 32, 3, 3)),
    *conv("depthwise 3x3", (1, 96, 56, 56), (96, 1, 3, 3)),
    *conv("depthwise 7x7", (1, 96, 28, 28), (96, 1, 7, 7)),
    *conv("depthwise, three channels", (1, 3, 256, 256), (3, 1, 5, 5)),
    *conv("depthwise, two filters each", (1, 32, 56, 56), (64, 1, 3, 3)),
    *conv("depthwise 1-D", (1, 256, 256), (256, 1, 31)),
    *conv("groups of 4", (1, 128, 28, 28), (128, 4, 3, 3)),
    *conv("groups of 16", (1, 128, 28, 28), (128, 16, 3, 3)),
    *conv("groups of 24", (1, 120, 28, 28), (120, 24, 3, 3)),
    *conv("dilated past the image", (1, 128, 32, 32), (64, 128, 3, 3), dilation=24),
    *conv("1-D", (1, 64, 2048), (64, 64, 7), dilation=3),
    *conv("3-D", (1, 16, 16, 24, 24), (16, 16, 3, 3, 3)),
    *cases("ms.FusedConv", "Relu", MAP, weights(64, 64, 1, 1), CHANNELS, activation="Relu"),
    *cases("ConvTranspose", "2-D", data(1, 64, 28, 28), weights(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
    *cases("ConvTranspose", "1-D", data(1, 128, 256), weights(128, 64, 16), strides=[8], pads=[4, 4]),
    *cases("ConvTranspose", "depthwise", data(1, 64, 28, 28), weights(64, 1, 4, 4), strides=[2, 2], group=64),
    *cases("DeformConv", "3x3", data(1, 32, 30, 30), weights(32, 32, 3, 3), data(1, 18, 28, 28)),
    *cases("CausalConvWithState", "prompt", data(1, 256, 256), weights(256, 1, 4), outputs=2, opset=27),
    *cases("ms.CausalConvWithState", "prompt", data(1, 256, 256), weights(256, 1, 4), outputs=2),
    *cases("Col2Im", "3x3", data(1, 16 * 9, 30 * 30), ints(32, 32), ints(3, 3)),
]
POOLS = [
    *cases("MaxPool AveragePool LpPool", "3x3 by 2", MAP, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    *cases("MaxPool AveragePool", "9x9 on one channel", GREY, kernel_shape=[9, 9], pads=[4] * 4),
    *cases("MaxPool AveragePool", "1-D", data(1, 64, 4096), kernel_shape=[4], strides=[4]),
    *cases("MaxPool AveragePool", "3-D", data(1, 16, 16, 32, 32), kernel_shape=[2] * 3, strides=[2] * 3),
    *cases("MaxPool", "with indices", MAP, outputs=2, kernel_shape=[2, 2], strides=[2, 2]),
    *cases(
        "MaxUnpool",
        "2x2",
        MAP,
        given(np.arange(64 * 56 * 56).reshape(1, 64, 56, 56) * 4, "int64"),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    *cases("GlobalAveragePool GlobalMaxPool GlobalLpPool", "7x7", data(1, 2048, 7, 7), opset=21),
    *cases("GlobalAveragePool GlobalMaxPool", "56x56", MAP),
]
NORMALISATIONS = [
    *cases("BatchNormalization", "map", MAP, *[CHANNELS] * 4),
    *cases("BatchNormalization", "rows", data(4096, 64), *[CHANNELS] * 4),
    *cases("InstanceNormalization", "map", MAP, CHANNELS, CHANNELS),
    *cases("GroupNormalization", "map", MAP, CHANNELS, CHANNELS, num_groups=8),
    *cases("LayerNormalization", "tokens", TOKENS, HIDDEN, HIDDEN),
    *cases("LayerNormalization", "last of 8", data(16384, 8), weights(8), weights(8)),
    *cases("RMSNormalization SimplifiedLayerNormalization ms.SimplifiedLayerNormalization", "tokens", TOKENS, HIDDEN),
    *cases("ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization", "tokens", TOKENS, TOKENS, HIDDEN),
    *cases("MeanVarianceNormalization", "map", MAP),
    *cases("LRN", "map", MAP, size=5),
    *cases("ImageScaler", "image", data(1, 3, 224, 224), bias=[1.0, 2.0, 3.0], scale=0.5, opset=9),
    *cases("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "1000", data(256, 1000), indices(1000, 256), opset=21),
]
ATTENTION = [
    *cases("Attention", "causal", HEADS, HEADS, HEADS, is_causal=1),
    *cases("Attention", "one query", data(1, 8, 1, 64), *[data(1, 2, 2048, 64)] * 2),
    *cases("Attention", "windows", *[data(64, 3, 49, 32)] * 3, data(1, 3, 49, 49)),
    *cases("ms.Attention", "tokens", TOKENS, weights(384, 1152), weights(1152), num_heads=12),
    *cases("ms.MultiHeadAttention", "tokens", TOKENS, TOKENS, TOKENS, num_heads=12),
    *cases(
        "ms.GroupQueryAttention",
        "prompt",
        *(data(1, 256, 512), data(1, 256, 128), data(1, 256, 128), None, None),
        *(given([255], "int32"), given(256, "int32")),
        outputs=3,
        num_heads=8,
        kv_num_heads=2,
    ),
    *(
        one
        for name, opset in (("LinearAttention", 27), ("ms.LinearAttention", 1))
        for one in cases(
            name,
            "prompt",
            *[data(1, 128, 256)] * 3,
            outputs=2,
            opset=opset,
            q_num_heads=4,
            kv_num_heads=4,
            update_rule="linear",
        )
    ),
    *cases("RotaryEmbedding", "halves", HEADS, weights(256, 32), weights(256, 32), indices(256, 1, 256)),
    *cases(
        "ms.RotaryEmbedding", "pairs", HEADS, indices(256, 1, 256), weights(256, 32), weights(256, 32), interleaved=1
    ),
    *cases(
        "ms.EmbedLayerNormalization",
        "tokens",
        *(indices(1000, 2, 128, dtype="int32"), None, weights(1000, 384), weights(128, 384), None, HIDDEN, HIDDEN),
        outputs=2,
    ),
    *cases(
        "ms.MoE",
        "2 of 8",
        *(data(64, 256), data(64, 8), weights(8, 512, 256), None, weights(8, 256, 512)),
        k=2,
        activation_type="relu",
    ),
    *recurrent("LSTM", 4),
    *recurrent("GRU", 3),
    *recurrent("RNN", 1),
]
VISION = [
    *(
        one
        for mode in ("nearest", "linear", "cubic")
        for one in (
            *cases("Resize", f"{mode}, twice", data(1, 32, 40, 40), None, None, ints(1, 32, 80, 80), mode=mode),
            *cases(
                "Resize", f"{mode}, a photograph", data(1, 3, 480, 640), None, None, ints(1, 3, 224, 224), mode=mode
            ),
            *cases("GridSample", mode, data(1, 16, 64, 64), data(1, 64, 64, 2), mode=mode),
        )
    ),
    *cases("Resize", "three channels last", data(1, 480, 640, 3), None, None, ints(1, 224, 224, 3), mode="linear"),
    *cases("Resize", "antialias", data(1, 3, 480, 640), None, None, ints(1, 3, 224, 224), mode="linear", antialias=1),
    *cases("Upsample", "twice", MAP, constant([1, 1, 2, 2], "float32"), opset=9),
    *cases("AffineGrid", "2-D", data(4, 2, 3), ints(4, 3, 128, 128)),
    *cases(
        "RoiAlign",
        "7x7",
        MAP,
        boxes(100, size=56),
        indices(1, 100),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
        opset=21,
    ),
    *cases("MaxRoiPool", "7x7", MAP, given([[0, 4, 4, 40, 40]] * 100), pooled_shape=[7, 7], opset=21),
    *(
        one
        for classes, count, most in ((80, 2000, 100), (1, 5000, 5000))
        for one in cases(
            "NonMaxSuppression",
            f"{classes} classes of {count}",
            *(boxes(1, count, dtype="float32"), data(1, classes, count, low=0, dtype="float32"), ints(most)),
            *(constant([0.5], "float32"), constant([0.05], "float32")),
        )
    ),
]
SIGNALS = [
    *cases("DFT", "512", data(128, 512, 1), onesided=1),
    *cases("DFT", "400", data(128, 400, 2)),
    *cases("STFT", "400 by 160", data(1, 32000, 1), constant(160, "int64"), weights(400, low=0, high=1)),
    *cases("HannWindow HammingWindow BlackmanWindow", "4096", given(4096, "int64")),
    *cases("MelWeightMatrix", "80", *(given(size, "int64") for size in (80, 512, 16000)), given(20), given(7600)),
]
CASES = [*PRODUCTS, *CONVOLUTIONS, *POOLS, *NORMALISATIONS, *ATTENTION, *VISION, *SIGNALS]
