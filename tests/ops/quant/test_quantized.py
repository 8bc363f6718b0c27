"""The quantized operators, one node at a time."""

import itertools

import numpy as np
import pytest
from onnx import helper

import whimbrel
from graphs import assert_close, assert_matches_ort, normal, run, run_op, run_ort, single
from quantized import assert_same_codes, codes, scales, weights

U8, I8, F32 = np.uint8, np.int8, np.float32
SIGNS = list(itertools.product([U8, I8], repeat=2))


def wide(array):
    return np.asarray(array, np.int64)


@pytest.mark.parametrize(("left", "right"), SIGNS)
@pytest.mark.parametrize("constant", [(), (1, 3)])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((13, 37), (37, 70), (), ()),
        ((13, 37), (37, 70), (13,), (70,)),
        ((2, 5, 9), (9, 3), (2, 5, 1), (1, 3)),
        ((2, 1, 5, 9), (3, 9, 4), (2, 1, 5, 1), (3, 1, 4)),
        ((9,), (2, 9, 4), (), ()),
        ((4, 9), (9,), (), ()),
        ((4, 0), (0, 3), (), ()),
    ],
)
def test_matmul_integer_equals_int64(left, right, constant, a, b, a_zero, b_zero):
    a, b, a_zero, b_zero = codes(left, *a), codes(right, *b), codes(left, *a_zero), codes(right, *b_zero)
    expected = (wide(a) - (a_zero[:, None] if a_zero.ndim == 1 else a_zero)) @ (wide(b) - b_zero)
    assert_close(run_op("MatMulInteger", a, b, a_zero, b_zero, constant=constant), expected.astype(np.int32))


def test_the_largest_bytes_do_not_saturate():
    assert run_op("MatMulInteger", np.full((1, 64), 255, U8), np.full((64, 1), 127, I8)).item() == 2_072_640


def test_a_deep_product_is_exact_or_an_error():
    a, b = codes(U8, 2, 70_000), codes(I8, 70_000, 3)
    assert_close(run_op("MatMulInteger", a, b), (wide(a) @ wide(b)).astype(np.int32))
    with pytest.raises(whimbrel.InvalidArgument, match=r"subject.*overflows int32"):
        run_op("MatMulInteger", np.full_like(a, 255), np.full_like(b, 127))


CONVOLUTIONS = [
    ((2, 5, 40), (7, 5, 3), {"dilations": [3], "pads": [3, 1]}),
    ((1, 3, 12, 11), (20, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((2, 6, 7, 8), (4, 3, 2, 3), {"group": 2, "pads": [1, 0, 1, 2]}),
    ((1, 19, 9, 9), (19, 1, 3, 3), {"group": 19, "pads": [1] * 4}),
    ((1, 2, 4, 5, 6), (3, 2, 2, 2, 2), {"pads": [1] * 6}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
@pytest.mark.parametrize("constant", [(), (1, 3)])
def test_conv_integer_matches_ort(x, w, attributes, constant):
    arrays = codes(U8, *x), codes(U8, *w), U8(77), U8(140)
    assert_matches_ort(*single("ConvInteger", *arrays, constant=constant, **attributes))


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_qlinear_conv_matches_ort(x, w, attributes):
    bias = codes(I8, w[0]).astype(np.int32) * 50
    arrays = codes(U8, *x), F32(0.02), U8(120), weights(*w), scales(w[0]), np.zeros(w[0], I8), F32(0.1), U8(99), bias
    assert_same_codes(*single("QLinearConv", *arrays, constant=range(1, 9), **attributes))


@pytest.mark.parametrize("scale", [0.5, 0.1, 3e-3, 7.0, 1e-30, -0.25])
@pytest.mark.parametrize("zero", [U8(0), U8(131), I8(-5)])
def test_quantizing_rounds_the_true_quotient_to_even(scale, zero):
    ties = (np.arange(-300, 300, dtype=F32) + F32(0.5)) * F32(scale)
    x = np.concatenate(
        [ties, np.nextafter(ties, F32(np.inf)), np.nextafter(ties, F32(-np.inf)), F32([np.inf, -np.inf])]
    )
    limits = np.iinfo(zero.dtype)
    expected = np.clip(np.rint(x / F32(scale)) + zero, limits.min, limits.max).astype(zero.dtype)
    assert_close(run_op("QuantizeLinear", x, F32(scale), zero), expected)


@pytest.mark.parametrize(("scale", "attributes"), [((7,), {"axis": -2}), ((3, 3, 50), {"axis": 1, "block_size": 3})])
def test_scales_along_an_axis_or_in_blocks_match_ort(scale, attributes):
    parameters = scales(*scale), codes(I8, *scale)
    assert_matches_ort(*single("QuantizeLinear", normal(3, 7, 50), *parameters, **attributes))
    assert_matches_ort(*single("DequantizeLinear", codes(I8, 3, 7, 50), *parameters, **attributes))


def test_dynamic_quantization_leaves_nan_out_and_gives_it_code_zero():
    x = normal(100)
    x[[0, 50, 99]] = np.nan
    expected = run_ort(*single("DynamicQuantizeLinear", np.nan_to_num(x), outputs=3))
    expected[0][np.isnan(x)] = 0
    assert_close(run_op("DynamicQuantizeLinear", x, outputs=3), expected, 0)


def test_dynamic_quantization_takes_zeros_and_refuses_infinity():
    assert_close(run_op("DynamicQuantizeLinear", np.zeros(9, F32), outputs=3), [np.zeros(9, U8), F32(1), U8(0)])
    with pytest.raises(whimbrel.InvalidArgument, match=r"subject.*finite"):
        run_op("DynamicQuantizeLinear", F32([1, np.inf]), outputs=3)


X = codes(U8, 2, 3, 6, 6), F32(0.03), U8(120)
OTHER = codes(U8, 2, 3, 6, 6, seed=1), F32(0.02), U8(60)
Y = F32(0.05), U8(100)
GEMM = codes(U8, 5, 40), F32(0.02), U8(9), weights(7, 40), scales(7), np.zeros(7, I8)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("QLinearAdd", (*X, *OTHER, *Y), {}),
        ("QLinearAdd", (codes(I8, 4, 1), F32(0.1), I8(-4), codes(I8, 30), F32(0.1), I8(3), F32(0.23), I8(0)), {}),
        ("QLinearMul", (*X, codes(U8, 2, 3, 1, 1), *OTHER[1:], *Y), {}),
        ("QLinearSigmoid", (*X, F32(1 / 256), U8(0)), {}),
        ("QLinearLeakyRelu", (*X, *Y), {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", (*X, F32(0.011), U8(100)), {"channels_last": 1}),
        ("QLinearAveragePool", (*X, F32(0.047), U8(100)), {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("QLinearConcat", (F32(0.047), U8(100), *X, *OTHER), {"axis": 1}),
        ("QLinearWhere", (normal(6) > 0, *X, *OTHER, F32(0.047), U8(100)), {}),
        ("QGemm", (*GEMM, np.arange(7, dtype=np.int32) * 900, F32(0.3), U8(128)), {"transB": 1}),
    ],
)
def test_the_qlinear_operators_match_ort(op, arrays, attributes):
    parameters = [i for i, array in enumerate(arrays) if np.ndim(array) == 0]
    for constant in ((), parameters):
        assert_same_codes(*single(f"com.microsoft.{op}", *arrays, constant=constant, **attributes))


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax_matches_ort(opset):
    proto, feeds = single("com.microsoft.QLinearSoftmax", *X, F32(1 / 256), U8(0), constant=range(1, 5), axis=2)
    proto.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_same_codes(proto, feeds)


WEIGHTS = weights(40, 24), scales(24), np.zeros(24, I8)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("QGemm", (GEMM[0].T, *GEMM[1:], codes(I8, 5, 7).astype(np.int32)), {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("DynamicQuantizeMatMul", (normal(2, 5, 40), *WEIGHTS, normal(24)), {}),
        ("DynamicQuantizeMatMul", (normal(5, 40), codes(U8, 40, 24), F32(0.01), U8(133)), {}),
        ("MatMulIntegerToFloat", (codes(U8, 24, 40), *WEIGHTS[:2], F32(0.1), U8(7), WEIGHTS[2]), {}),
        ("MatMulIntegerToFloat", (GEMM[0], WEIGHTS[0], F32(0.1), WEIGHTS[1], U8(7), WEIGHTS[2], normal(24)), {}),
        (
            "QAttention",
            (
                codes(U8, 2, 5, 40),
                WEIGHTS[0],
                normal(24),
                F32(0.003),
                WEIGHTS[1],
                np.int32([5, 3]),
                U8(128),
                WEIGHTS[2],
            ),
            {"num_heads": 2},
        ),
    ],
)
def test_integer_products_with_float_results_match_ort(op, arrays, attributes):
    for constant in ((), range(1, len(arrays))):
        assert_matches_ort(*single(f"com.microsoft.{op}", *arrays, constant=constant, **attributes))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "per_column"), [(I8, False), (I8, True), (U8, False)])
@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_dynamic_quantize_lstm_matches_ort(direction, kind, per_column, constant):
    ways = 2 if direction == "bidirectional" else 1
    shape = (ways, 32) if per_column else (ways,)
    parameters = scales(*shape) / 4, np.full(shape, 0 if kind is I8 else 125, kind)
    w, r = (weights(ways, depth, 32) if kind is I8 else codes(U8, ways, depth, 32) for depth in (10, 8))
    arrays = normal(4, 3, 10), w, r, normal(ways, 64), None, normal(ways, 3, 8), normal(ways, 3, 8, seed=1), None
    arguments = {"outputs": 3, "constant": constant, "hidden_size": 8, "direction": direction}
    assert_matches_ort(*single("com.microsoft.DynamicQuantizeLSTM", *arrays, *parameters * 2, **arguments), 1e-4)


def nbits(rows, depth, columns, bits, block, zeros=None, constant=(5,), **attributes):
    blocks = -(-depth // block)
    zero = {None: None, U8: codes(U8, columns, -(-blocks * bits // 8)), F32: normal(columns, blocks) + 8}[zeros]
    arrays = normal(rows, depth), codes(U8, columns, blocks, block * bits // 8), scales(columns, blocks), zero
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return single("com.microsoft.MatMulNBits", *arrays, None, normal(columns), constant=constant, **sizes, **attributes)


@pytest.mark.parametrize("rows", [1, 2, 11])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, U8), (4, F32), (8, None), (8, U8), (2, None)])
@pytest.mark.parametrize(("depth", "block"), [(40, 16), (96, 32), (300, 128)])
def test_matmul_nbits_matches_ort(rows, bits, zeros, depth, block):
    for constant in ((5,), (1, 2, 3, 5)):
        assert_matches_ort(*nbits(rows, depth, 70, bits, block, zeros, constant=constant))


@pytest.mark.parametrize("rows", [1, 11])
def test_accuracy_level_4_is_as_close_as_8_bit_activations_allow(rows):
    assert_close(
        run(*nbits(rows, 300, 70, 4, 32, U8, accuracy_level=4)), run_ort(*nbits(rows, 300, 70, 4, 32, U8)), 1e-2
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized_matches_ort(bits, has_zeros):
    zeros = codes(U8, 9, -(-3 * bits // 8)) if has_zeros else None
    arrays = codes(U8, 9, 48 * bits // 8), np.int64([[8, 0], [-2, 3]]), scales(9, 3), zeros
    assert_matches_ort(
        *single("com.microsoft.GatherBlockQuantized", *arrays, constant=(0, 2, 3), bits=bits, block_size=16)
    )


A, B = codes(U8, 4, 6), codes(I8, 6, 5)


@pytest.mark.parametrize(
    ("op", "arrays", "attributes"),
    [
        ("QuantizeLinear", (normal(4, 6), scales(5)), {}),
        ("QuantizeLinear", (normal(4, 6), scales(6), np.zeros(4, U8)), {}),
        ("QuantizeLinear", (normal(4, 6), scales(4, 2)), {"block_size": 2}),
        ("QuantizeLinear", (normal(4, 6), F32(1), F32(0)), {}),
        ("DequantizeLinear", (A, F32(1), I8(0)), {}),
        ("DequantizeLinear", (A, np.int64(1)), {}),
        ("MatMulInteger", (A, B, I8(0)), {}),
        ("MatMulInteger", (A, B, U8(0), np.zeros(6, I8)), {}),
        ("MatMulInteger", (A, B, np.zeros(3, U8)), {}),
        ("ConvInteger", (A[None], codes(U8, 2, 4, 3), np.zeros(4, U8)), {}),
        ("QLinearMatMul", (A, F32(1), U8(0), B, scales(4), I8(0), F32(1), U8(0)), {}),
        ("com.microsoft.QLinearSigmoid", (A, scales(6), None, F32(1)), {}),
        ("com.microsoft.DynamicQuantizeMatMul", (normal(4, 6), B, scales(6)), {}),
        (
            "com.microsoft.MatMulNBits",
            (normal(1, 16), codes(U8, 2, 1, 8), scales(3)),
            {"K": 16, "N": 2, "block_size": 16},
        ),
    ],
)
def test_a_wrong_scale_or_zero_point_is_an_invalid_model_that_names_the_node(op, arrays, attributes):
    with pytest.raises(whimbrel.InvalidModel, match=r"subject.*(scale|zero point)"):
        run_op(op, *arrays, constant=range(1, len(arrays)), **attributes)


def test_the_helpers_round_to_even_and_saturate():
    result = whimbrel.quantize([0.25, 0.75, -0.25, 500], 0.5, -1, np.int8)
    assert_close(result, I8([-1, 1, -1, 127]))
    assert_close(whimbrel.dequantize(result, 0.5, -1), F32([0, 1, 0, 64]))


@pytest.mark.parametrize(
    "arguments", [([1, np.nan], 1), ([np.inf], 1), ([1], 0), ([1], np.nan), ([1], 1, 256), ([1], 1, 0, np.int16)]
)
def test_the_quantize_helper_refuses_bad_input(arguments):
    with pytest.raises(whimbrel.InvalidArgument):
        whimbrel.quantize(*arguments)


@pytest.mark.parametrize("arguments", [(U8([1]), np.inf), (U8([255]), 3e38), (F32([1]), 1)])
def test_the_dequantize_helper_refuses_bad_input(arguments):
    with pytest.raises(whimbrel.InvalidArgument):
        whimbrel.dequantize(*arguments)
