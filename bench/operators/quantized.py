"""Quantized operators. The case's type is that of the activations."""

from bench.operators.case import Case, Input, cases, constant, data, indices, weights


def codes(*shape: int) -> Input:
    """Weights of seven bits, on which ONNX Runtime's sums do not saturate."""
    return weights(*shape, high=60, low=0, dtype="int8")


def floats(*shape: int) -> Input:
    return data(*shape, dtype="float32")


def scales(*shape: int) -> Input:
    return weights(*shape, low=0.005, high=0.01, dtype="float32")


def packed(*shape: int) -> Input:
    return weights(*shape, low=0, high=255, dtype="uint8")


SCALE = constant(0.05, "float32")
OWN = (SCALE, constant(3))
"""An activation's scale and zero point."""
WEIGHT = (constant(0.001, "float32"), constant(0, "int8"))
MAP = data(1, 64, 56, 56)
TOKENS = data(128, 384)
CONVOLUTIONS = {
    "3x3": (data(1, 64, 28, 28), codes(64, 64, 3, 3), 1),
    "depthwise": (MAP, codes(64, 1, 3, 3), 64),
    "three channels": (data(1, 3, 112, 112), codes(32, 3, 3, 3), 1),
    "1-D": (data(1, 64, 2048), codes(64, 64, 7), 1),
}

CASES = [
    *cases("QuantizeLinear ms.QuantizeLinear", "tensor", floats(512, 512), *OWN),
    *cases("QuantizeLinear", "channels", floats(1, 64, 56, 56), scales(64), weights(64, low=0)),
    *cases("DequantizeLinear ms.DequantizeLinear", "tensor", data(512, 512), SCALE, constant(0)),
    *cases("DequantizeLinear", "last axis", data(512, 512), scales(512)),
    *cases("DequantizeLinear", "blocks", data(512, 512), scales(512, 16), block_size=32),
    *cases("DynamicQuantizeLinear", "256K", floats(512, 512), outputs=3),
    *cases("MatMulInteger", "weights", TOKENS, codes(384, 384), constant(3)),
    *cases("MatMulInteger", "batched", data(8, 128, 64), data(8, 64, 128)),
    *cases("QLinearMatMul", "weights", TOKENS, *OWN, codes(384, 384), *WEIGHT, *OWN, opset=20),
    *cases("ms.QGemm", "transB", TOKENS, *OWN, codes(384, 384), *WEIGHT, None, *OWN, transB=1),
    *cases("ms.MatMulIntegerToFloat", "weights", TOKENS, codes(384, 384), SCALE, scales(384)),
    *cases("ms.DynamicQuantizeMatMul", "tokens", floats(128, 384), codes(384, 384), scales(384)),
    *cases("ms.DynamicQuantizeMatMul", "one row", floats(1, 1024), codes(1024, 1024), scales(1024)),
    *(
        one
        for label, (x, w, group) in CONVOLUTIONS.items()
        for one in (
            *cases("ConvInteger", label, x, w, constant(3), group=group),
            *cases("QLinearConv", label, x, *OWN, w, *WEIGHT, *OWN, group=group),
        )
    ),
    *cases(
        "ms.QLinearConv",
        "channels last",
        data(1, 28, 28, 64),
        *OWN,
        codes(64, 64, 3, 3),
        *WEIGHT,
        *OWN,
        channels_last=1,
    ),
    *cases("ms.QLinearAdd ms.QLinearMul", "same shape", MAP, *OWN, MAP, *OWN, *OWN),
    *cases("ms.QLinearAdd ms.QLinearMul", "by channel", MAP, *OWN, data(1, 64, 1, 1), *OWN, *OWN),
    *cases("ms.QLinearSigmoid ms.QLinearLeakyRelu ms.QLinearGlobalAveragePool", "map", MAP, *OWN, *OWN),
    *cases("ms.QLinearAveragePool", "3x3", MAP, *OWN, *OWN, kernel_shape=[3, 3]),
    *cases("ms.QLinearReduceMean", "map", MAP, *OWN, *OWN, axes=[2, 3], keepdims=1),
    Case(
        "com.microsoft.QLinearSoftmax",
        "rows",
        [data(512, 512), *OWN, constant(1 / 256, "float32"), constant(0)],
        {"axis": 1, "opset": 13},
    ),
    *cases("ms.QLinearConcat", "channels", *OWN, MAP, *OWN, MAP, constant(0.03, "float32"), constant(0), axis=1),
    *cases("ms.QLinearWhere", "map", data(1, 64, 56, 56, dtype="bool"), MAP, *OWN, MAP, *OWN, *OWN),
    *cases("ms.NhwcMaxPool", "3x3 by 2", data(1, 56, 56, 64), kernel_shape=[3, 3], strides=[2, 2]),
    *cases(
        "ms.QAttention",
        "tokens",
        *(data(2, 128, 384), codes(384, 1152), scales(1152), constant(0.002, "float32"), WEIGHT[0]),
        num_heads=12,
    ),
    *cases(
        "ms.QEmbedLayerNormalization",
        "tokens",
        *(
            indices(1000, 2, 128, dtype="int32"),
            None,
            weights(1000, 384),
            weights(128, 384),
            None,
            weights(384),
            weights(384),
            None,
        ),
        *(SCALE, SCALE, None, SCALE, SCALE, OWN[1], OWN[1], None, OWN[1], OWN[1]),
        outputs=2,
    ),
    *(
        one
        for batch in (1, 16)
        for one in cases(
            "ms.DynamicQuantizeLSTM",
            f"batch of {batch}",
            *(floats(64, batch, 64), codes(1, 64, 512), codes(1, 128, 512), *[None] * 5),
            *[constant([0.0005], "float32"), constant([0], "int8")] * 2,
            hidden_size=128,
        )
    ),
    *(
        one
        for rows in (1, 64)
        for bits in (4, 8)
        for level in (0, 4)
        for one in cases(
            "ms.MatMulNBits",
            f"{bits} bits, {rows} rows, accuracy {level}",
            *(floats(rows, 1024), packed(1024, 32, 4 * bits), scales(1024 * 32)),
            **{"K": 1024, "N": 1024, "bits": bits, "block_size": 32, "accuracy_level": level},
        )
    ),
    *cases(
        "ms.MatMulBnb4",
        "one row",
        floats(1, 512),
        packed(512 * 256),
        scales(512 * 8),
        K=512,
        N=512,
        block_size=64,
        quant_type=1,
    ),
    *cases(
        "ms.GatherBlockQuantized",
        "embedding",
        packed(4096, 256),
        indices(4096, 256),
        scales(4096, 16),
        block_size=32,
        quantize_axis=1,
    ),
    *cases(
        "ms.QMoE",
        "2 of 8",
        *(
            floats(64, 256),
            floats(64, 8),
            packed(8, 1024, 128),
            scales(8, 1024),
            None,
            packed(8, 256, 256),
            scales(8, 256),
        ),
        k=2,
        activation_type="swiglu",
        swiglu_fusion=1,
    ),
]
