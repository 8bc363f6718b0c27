"""The three forms of quantized models become integer kernels, and keep their results."""

import ml_dtypes
import numpy as np
import pytest

from graphs import Formula, assert_close, assert_matches_ort, free_shapes, normal, operators_run, run, run_ort
from quantized import assert_same_codes, codes, scales, weights

U8, I8, F32 = np.uint8, np.int8, np.float32


def dynamic_product(f, quantized, matrix):
    x, scale, zero = quantized
    sums = f.Cast(f.MatMulInteger(x, matrix, zero, np.zeros(matrix.shape[1], I8)), to=1)
    return f.Add(f.Mul(sums, f.Mul(scale, scales(matrix.shape[1]))), normal(matrix.shape[1]))


def dynamic_layer():
    f = Formula()
    product = dynamic_product(f, f.DynamicQuantizeLinear("x", outputs=3), weights(20, 20))
    return f.model({"x": (F32, [None, None, 20])}, f.Gelu(f.Add(product, "x")))


def test_a_dynamic_product_quantizes_its_input_and_takes_its_epilogue():
    feeds = {"x": normal(2, 7, 20)}
    assert_matches_ort(dynamic_layer(), feeds)
    assert operators_run(dynamic_layer(), feeds) == ["whimbrel.QuantizationRange", "whimbrel.IntegerMatMul"]


def test_attention_fuses_between_dynamic_products():
    f, feeds = Formula(), {"x": normal(2, 7, 20) / 4}
    quantized = f.DynamicQuantizeLinear("x", outputs=3)
    q, k, v = (dynamic_product(f, quantized, weights(20, 8, seed=seed)) for seed in range(3))
    scores = f.Div(f.MatMul(q, f.Transpose(k, perm=[0, 2, 1])), 3.0)
    proto = f.model(free_shapes(feeds), f.MatMul(f.Softmax(scores), v))
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == [
        "DynamicQuantizeLinear",
        *["whimbrel.IntegerMatMul"] * 3,
        "whimbrel.Attention",
    ]


def test_dynamic_convolutions_with_computed_biases_stay_channels_last():
    f, value, feeds = Formula(), "x", {"x": normal(1, 6, 50)}
    for seed in range(2):
        x, scale, zero = f.DynamicQuantizeLinear(value, outputs=3)
        scale = f.Mul(scale, 0.004)
        bias = f.Reshape(f.Cast(f.Floor(f.Div(normal(6), scale)), to=6), [1, -1, 1])
        sums = f.ConvInteger(x, codes(U8, 6, 6, 3, seed=seed), zero, U8(117), pads=[2, 2], dilations=[2])
        value = f.LeakyRelu(f.Add(f.Mul(f.Cast(f.Add(sums, bias), to=1), scale), value))
    proto = f.model(free_shapes(feeds), value)
    assert_matches_ort(proto, feeds)
    executed = operators_run(proto, feeds)
    assert executed.count("whimbrel.IntegerConv") == executed.count("whimbrel.QuantizationRange") == 2
    assert not {"Add", "LeakyRelu"} & set(executed)
    assert "Transpose" not in executed[executed.index("whimbrel.IntegerConv") : -1]


@pytest.mark.parametrize("optimize", [True, False])
def test_per_row_quantization_makes_a_row_independent_of_its_batch(optimize):
    x = normal(2, 7, 20) * F32([1, 100]).reshape(2, 1, 1)
    alone = np.concatenate([run(dynamic_layer(), {"x": row[None, None]}, optimize)[0][0] for row in x[0]])
    assert_close(run(dynamic_layer(), {"x": x}, optimize, per_row_quantization=True)[0][0], alone, 0)
    assert np.abs(run(dynamic_layer(), {"x": x}, optimize)[0][0] - alone).max() > 0.1


def test_per_row_quantization_leaves_a_scale_that_is_read_elsewhere():
    f, feeds = Formula(), {"x": normal(3, 20)}
    quantized = f.DynamicQuantizeLinear("x", outputs=3)
    proto = f.model(free_shapes(feeds), dynamic_product(f, quantized, weights(20, 4)), f.Neg(quantized[1]))
    assert_close(run(proto, feeds, per_row_quantization=True), run(proto, feeds))


def narrow(f, *shape, axis=0):
    return f.DequantizeLinear(weights(*shape), scales(shape[axis]) / 8, np.zeros(shape[axis], I8), axis=axis)


@pytest.mark.parametrize("zero", [U8(110), I8(-9)])
def test_a_qdq_network_runs_on_codes_in_one_layout(zero):
    f, feeds = Formula(), {"x": normal(2, 8, 9, 9)}

    def rounded(value, scale):
        return f.DequantizeLinear(f.QuantizeLinear(value, scale, zero), scale, zero)

    bias = f.DequantizeLinear(codes(I8, 8).astype(np.int32), 0.003)
    x = rounded("x", 0.031)
    first = rounded(f.Relu(f.Conv(x, narrow(f, 8, 8, 3, 3), bias, pads=[1] * 4)), 0.023)
    second = rounded(f.HardSwish(f.Conv(first, narrow(f, 8, 1, 3, 3), group=8, pads=[1] * 4)), 0.0041)
    result = f.QuantizeLinear(f.Relu(f.Add(first, second)), 0.0273, zero)
    proto = f.model(free_shapes(feeds), result)
    assert_same_codes(proto, feeds)
    products = ["whimbrel.IntegerConv"] * 2
    assert operators_run(proto, feeds) == [
        "QuantizeLinear",
        "Transpose",
        *products,
        "whimbrel.CodeArithmetic",
        "Transpose",
    ]


def test_a_qdq_gemm_after_a_reshape_reads_codes():
    f, feeds = Formula(), {"x": codes(U8, 5, 4, 6)}
    flat = f.QuantizeLinear(f.Flatten(f.DequantizeLinear("x", 0.02, U8(3))), 0.02, U8(3))
    result = f.Gemm(f.DequantizeLinear(flat, 0.02, U8(3)), narrow(f, 7, 24), normal(7), transB=1)
    proto = f.model(free_shapes(feeds), result)
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["Flatten", "whimbrel.IntegerMatMul"]


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("kind", "shape", "attributes"),
    [(I8, (), {}), (U8, (21,), {}), (ml_dtypes.int4, (3, 21), {"axis": 0, "block_size": 16})],
)
def test_weights_alone_stay_narrow(rows, kind, shape, attributes):
    f, feeds = Formula(), {"x": normal(rows, 45)}
    matrix, zeros = ((codes(I8, *size) // 16).astype(kind) for size in ((45, 21), shape))
    result = f.Relu(f.Add(f.MatMul("x", f.DequantizeLinear(matrix, scales(*shape), zeros, **attributes)), normal(21)))
    proto = f.model(free_shapes(feeds), result)
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["whimbrel.BlockMatMul"]


def test_weights_that_no_kernel_takes_narrow_are_dequantized_at_load():
    f, feeds = Formula(), {"x": normal(1, 4, 9)}
    proto = f.model(free_shapes(feeds), f.ConvTranspose("x", narrow(f, 4, 3, 2)))
    assert_matches_ort(proto, feeds)
    assert "DequantizeLinear" not in operators_run(proto, feeds)


def test_a_table_is_dequantized_after_the_lookup():
    f, feeds = Formula(), {"x": np.int64([3, 0])}
    proto = f.model(free_shapes(feeds), f.Gather(f.DequantizeLinear(codes(U8, 9, 4), 0.1, U8(7)), "x"))
    assert_matches_ort(proto, feeds)
    assert operators_run(proto, feeds) == ["Gather", "DequantizeLinear"]


def test_a_qdq_convolution_with_an_integer_bias_gives_the_very_codes_of_qlinear_conv():
    random, x_scale, y_scale = np.random.default_rng(0), np.float32(0.0173), np.float32(0.061)
    x = random.integers(0, 256, (1, 16, 160, 160), dtype=np.uint8)
    w, bias = random.integers(-50, 50, (64, 16, 1, 1), dtype=np.int8), random.integers(-9999, 9999, 64, dtype=np.int32)
    scales, zero = random.uniform(0.004, 0.02, 64).astype(np.float32), np.uint8(120)
    f, g = Formula(), Formula()
    operands = [("x", x_scale, zero), (w, scales), (bias, x_scale * scales)]
    sums = f.Conv(*(f.DequantizeLinear(*operand, axis=0) for operand in operands))
    direct = g.QLinearConv("x", x_scale, zero, w, scales, np.zeros(64, np.int8), y_scale, zero, bias)
    actual = run(f.model({"x": x}, f.QuantizeLinear(sums, y_scale, zero)), {"x": x})
    assert_close(actual, run_ort(g.model({"x": x}, direct), {"x": x}))


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("out_scale", [0.05, 0.07])
def test_max_pooling_takes_codes_that_keep_their_format(dtype, out_scale):
    f, feeds, zero = Formula(), {"x": codes(dtype, 2, 5, 9, 8)}, dtype(3)
    x, w = f.DequantizeLinear("x", 0.02, zero), f.DequantizeLinear(weights(75, 5, 1, 1), 0.01)
    value = f.DequantizeLinear(f.QuantizeLinear(f.Conv(x, w), 0.05, zero), 0.05, zero)
    value = f.QuantizeLinear(f.MaxPool(value, kernel_shape=[3, 2], strides=[2, 2], pads=[1] * 4), out_scale, zero)
    proto = f.model(free_shapes(feeds), value)
    assert_same_codes(proto, feeds)
    assert ("DequantizeLinear" in operators_run(proto, feeds)) == (out_scale != 0.05)


@pytest.mark.parametrize("rows", [1, 5, 20])
def test_block_products_of_one_input_and_format_run_as_one(rows):
    f = Formula()

    def product(columns, block):
        weights = codes(np.uint8, columns, 96 // block, block // 2), scales(columns, 96 // block)
        sizes = {"K": 96, "N": columns, "block_size": block, "accuracy_level": 4}
        return getattr(f, "com.microsoft.MatMulNBits")("x", *weights, **sizes)

    feeds = {"x": normal(rows, 96)}
    proto = f.model(feeds, f.Sigmoid(product(70, 32)), f.Add(product(9, 32), normal(9)), product(20, 16))
    assert operators_run(proto, feeds) == ["whimbrel.BlockMatMulGroup", "whimbrel.BlockMatMul"]
    assert_close(run(proto, feeds), run(proto, feeds, disabled_passes=["group_matmuls"]), 1e-6)
