"""Each kernel against the CPU's, at sizes around its tiles, and the fused forms that the passes make."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, free_shapes, normal, run, single
from on_vulkan import assert_matches_cpu, keep_context, last_run, on_vulkan, validated  # noqa: F401
from quantized import codes, scales

U8, I8, F32 = np.uint8, np.int8, np.float32


def check(op, *arrays, tolerance=1e-5, **arguments):
    return assert_matches_cpu(*single(op, *arrays, **arguments), tolerance)


def check_formula(build, feeds, tolerance=1e-5, **arguments):
    f = Formula()
    return assert_matches_cpu(f.model(free_shapes(feeds), build(f)), feeds, tolerance, **arguments)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 1), (1, 1)),
        ((63, 15), (15, 65)),
        ((65, 17), (17, 129)),
        ((3, 0), (0, 2)),
        ((9, 0), (0, 9)),
        ((4, 600), (600, 37)),
        ((128, 72), (72, 256)),
        ((1280, 36), (36, 1284)),
        ((700, 9), (9, 510)),
        ((6, 9000), (9000, 5)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((2, 1, 3, 1, 4, 5), (3, 1, 2, 5, 6)),
        ((2, 70_000), (70_000, 2)),
    ],
)
def test_a_product_is_right_at_any_size(a, b):
    check("MatMul", normal(*a), normal(*b, seed=1), tolerance=2e-5)


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("sides", [(0, 1), (1, 0), (1, 1)])
def test_either_factor_may_be_transposed(rows, sides):
    a, b = normal(rows, 520), normal(520, 44, seed=1)
    check(
        "Gemm",
        a.T.copy() if sides[0] else a,
        b.T.copy() if sides[1] else b,
        transA=sides[0],
        transB=sides[1],
        tolerance=2e-5,
    )


CONVOLUTIONS = [
    ((2, 5, 70), (9, 5, 3), {"pads": [2, 1], "dilations": [2]}),
    ((1, 18, 9, 8), (66, 18, 3, 2), {"strides": [2, 1], "pads": [1, 0, 1, 1]}),
    ((2, 6, 7, 7), (6, 1, 3, 3), {"group": 6, "auto_pad": "SAME_LOWER"}),
    ((1, 10, 4, 5, 3), (16, 5, 2, 3, 1), {"group": 2, "pads": [1, 1, 0, 0, 1, 0]}),
    ((1, 1100, 12), (8, 1100, 9), {}),
    ((1, 24, 8, 8), (32, 12, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}),
]


@pytest.mark.parametrize(("x", "w", "attributes"), CONVOLUTIONS)
def test_a_convolution_is_right(x, w, attributes):
    for constant in ((1, 2), ()):
        check("Conv", normal(*x), normal(*w), normal(w[0]), constant=constant, tolerance=2e-5, **attributes)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 17, 70), (17, 9, 16), {"strides": [8], "pads": [4, 4]}),
        ((1, 4, 5, 3), (4, 8, 3, 2), {"strides": [2, 3], "dilations": [2, 1], "output_padding": [1, 2], "group": 2}),
        ((1, 6, 9), (6, 1, 3), {"strides": [2], "pads": [1, 1], "group": 6}),
        ((1, 2, 1), (2, 8, 2), {"strides": [5]}),
    ],
)
def test_a_transposed_convolution_is_right(x, w, attributes):
    check("ConvTranspose", normal(*x), normal(*w), constant=(1,), **attributes)


@pytest.mark.parametrize("residual", [(2, 9, 5, 5), (1, 9, 1, 5)])
def test_a_convolution_takes_its_normalization_residual_and_activation(residual):
    def block(f):
        y = f.BatchNormalization(f.Conv("x", normal(9, 4, 3, 3)), *normal(3, 9), np.abs(normal(9)))
        return f.Relu(f.Add(y, "r"))

    assert check_formula(block, {"x": normal(2, 4, 7, 7), "r": normal(*residual)}) == ["whimbrel.Conv"]


@pytest.mark.parametrize("masking", ["added", "chosen", "guarded"])
def test_attention_is_one_node(masking):
    def attention(f):
        q, k = f.Transpose("q", perm=[0, 2, 1, 3]), f.Transpose("k", perm=[0, 2, 3, 1])
        scores = f.Mul(f.MatMul(q, k), 0.5)
        scores = f.Where("keep", scores, -1e4) if masking == "chosen" else f.Add(scores, "mask")
        weights = f.Softmax(scores, axis=-1)
        if masking == "guarded":
            weights = f.Where(f.IsNaN(weights), 0.0, weights)
        return f.Transpose(f.MatMul(weights, f.Transpose("v", perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])

    feeds = {"q": normal(2, 5, 3, 8), "k": normal(2, 9, 3, 8), "v": normal(2, 9, 3, 4)}
    feeds |= {"keep": normal(2, 1, 5, 9) > 0, "mask": normal(2, 1, 1, 9)}
    if masking == "guarded":
        feeds["mask"][0] = -np.inf
    assert check_formula(attention, feeds) == ["whimbrel.Attention"]


def test_a_chain_with_more_inputs_and_steps_than_one_dispatch_holds_is_right():
    def chain(f):
        shared = total = f.Tanh("x0")
        for i in range(1, 10):
            total = (f.Add, f.Max, f.Sub)[i % 3](f.Sin(total) if i % 2 else total, f"x{i}")
        return f.Mul(total, shared)

    feeds = {f"x{i}": normal(*[(3, 1, 5), (4, 1), (5,), ()][i % 4], seed=i) for i in range(10)}
    assert check_formula(chain, feeds) == ["whimbrel.Elementwise"]


def test_a_phase_is_one_chain():
    feeds = {"real": normal(50), "imaginary": normal(50, seed=1)}
    assert check_formula(lambda f: f.Atan(f.Div("imaginary", "real")), feeds) == ["whimbrel.Elementwise"]


SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1e-20, -1e-4, 0.3, -1, 2.5, 20, -50, 100, -100], F32)


@pytest.mark.parametrize("op", ["Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Erf", "Relu", "Softplus", "Atan", "Sign"])
def test_a_function_holds_at_its_edges(op):
    proto, feeds = single(op, SPECIAL)
    session = on_vulkan(proto)
    keep_context(session)
    np.testing.assert_allclose(session.run(None, feeds)[0], run(proto, feeds)[0], rtol=2e-5, atol=1e-30)


def test_quotients_and_roots_are_rounded_as_on_the_cpu():
    whole = np.arange(1, 3001, dtype=F32)
    spread = (normal(3000) * np.logspace(-15, 15, 3000)).astype(F32)
    for top, bottom in [(whole * whole[::-1], whole), (spread, normal(3000, seed=1)), (SPECIAL, SPECIAL[::-1])]:
        check("Div", top, bottom, tolerance=0)
    for values in (whole * whole, np.abs(spread), np.nextafter(F32([1, 2, 4]), F32(0))):
        check("Sqrt", values, tolerance=0)
        check("Reciprocal", values, tolerance=0)
    same = np.tile(whole[:, None, None], (1, 1, 7))
    check("ReduceMean", same, np.array([2]), opset=18, constant=(1,), tolerance=0)
    proto, feeds = single("AveragePool", same, kernel_shape=[7])
    assert_close(on_vulkan(proto).run(None, feeds), [same[..., :1]], 0)


@pytest.mark.parametrize("shape", [(300, 3), (3, 31), (3, 33), (2, 1000), (1, 140_000)])
def test_whole_rows_are_normalized(shape):
    x = normal(*shape) * 3 + 1
    check("LayerNormalization", x, normal(shape[1]), normal(shape[1], seed=1), tolerance=2e-5)
    check("RMSNormalization", x, normal(shape[1]), opset=23, tolerance=2e-5)
    x[0, 1:] = -np.inf
    check(
        "Softmax",
        np.concatenate([x, np.full_like(x[:1], -np.inf), np.where(x[-1:] > 1, np.nan, x[-1:])]),
        tolerance=2e-5,
    )


@pytest.mark.parametrize(("parts", "length", "step"), [(1, 20, 5), (1, 400, 160), (2, 7, 3)])
def test_a_short_time_transform_keeps_the_bins_that_nearly_cancel(parts, length, step):
    steady = (np.sin(np.arange(2000 * parts) * 2 * np.pi / 10) - 0.25).astype(F32).reshape(2, 1000, parts)
    arrays = steady, np.array(step), np.hanning(length + 1)[:-1].astype(F32)
    proto, feeds = single("STFT", *arrays, constant=(1, 2), onesided=int(parts == 1))
    session = on_vulkan(proto, strict_placement=True)
    np.testing.assert_allclose(session.run(None, feeds)[0], run(proto, feeds)[0], rtol=1e-6, atol=1e-10)


def test_a_sine_holds_for_any_angle():
    angles = (normal(2000) * np.logspace(-3, 30, 2000)).astype(F32)
    for op, function in [("Sin", np.sin), ("Cos", np.cos)]:
        proto, feeds = single(op, angles)
        np.testing.assert_allclose(on_vulkan(proto).run(None, feeds)[0], function(angles.astype(float)), atol=3e-7)


def test_a_long_running_sum_is_rounded_once():
    values = np.abs(normal(100_000, 2))
    proto, feeds = single("CumSum", values, np.int64(0))
    np.testing.assert_allclose(on_vulkan(proto).run(None, feeds)[0], values.cumsum(0, float), rtol=7e-8)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 20_000), [1]), ((20_000, 3), [0]), ((4, 5, 6, 7), [0, 2]), ((2, 0), [1])]
)
@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMax", "ReduceLogSumExp"])
def test_a_reduction_is_right_over_any_axes(op, shape, axes):
    check(op, np.abs(normal(*shape)), np.array(axes), opset=18, constant=(1,))


@pytest.mark.parametrize("dtype", [F32, np.int32, U8, I8, bool])
def test_elements_of_each_type_are_moved_and_cast(dtype):
    def moves(f):
        joined = f.Concat(f.Transpose("x", perm=[2, 0, 1]), f.Reshape(f.Transpose("x"), [5, 2, 3]), axis=1)
        cut = f.Slice(f.Pad(joined, [0, 1, 2, 0, -1, 1], mode="reflect"), [4, 1], [-9, 6], [0, 2], [-2, 1])
        return f.Cast(f.Tile(f.Gather(cut, [[3, -1], [0, 0]], axis=1), [1, 2, 1, 1]), to=6)

    check_formula(moves, {"x": (normal(2, 3, 5) * 40).astype(int).astype(dtype)})


def test_a_cast_to_integers_gives_what_the_cpu_does_even_out_of_range():
    for to in (2, 3, 6, 9):
        check("Cast", np.append(SPECIAL, F32([3e9, -3e9, 300.7])), to=to)


def test_an_index_out_of_range_is_refused_and_named():
    proto, feeds = single("Gather", normal(3, 2), np.array([1, 3]))
    with pytest.raises(whimbrel.InvalidArgument, match=r"subject.*3"):
        on_vulkan(proto).run(None, feeds)


@pytest.mark.parametrize(("x_type", "w_type"), [(U8, I8), (I8, U8)])
@pytest.mark.parametrize("constant", [(), (1, 3)])
def test_integer_products_equal_the_cpus(x_type, w_type, constant):
    def zeros(*w_shape):
        return codes(x_type), codes(w_type, *w_shape)

    for x, w, w_zero in [
        ((65, 70), (70, 66), (66,)),
        ((2, 3, 5), (2, 5, 7), (2, 1, 7)),
        ((1, 33_001), (33_001, 2), ()),
    ]:
        check("MatMulInteger", codes(x_type, *x), codes(w_type, *w), *zeros(*w_zero), constant=constant)
    check("MatMulInteger", codes(x_type, 6, 9), codes(w_type, 9), codes(x_type, 6), constant=constant)
    for x, w, attributes in CONVOLUTIONS:
        check("ConvInteger", codes(x_type, *x), codes(w_type, *w), *zeros(w[0]), constant=constant, **attributes)


def test_requantized_products_equal_the_cpus():
    x, w = (codes(U8, 1, 6, 20, 20), F32(0.03), U8(120)), (codes(I8, 9, 6, 3, 3), scales(9), np.zeros(9, I8))
    check("QLinearConv", *x, *w, F32(0.37), U8(130), codes(np.int16, 9).astype(np.int32), constant=range(1, 9))
    check("QLinearMatMul", *x, codes(I8, 20, 30), F32(0.01), I8(3), F32(0.21), U8(128), constant=range(1, 8))


def test_values_on_and_beside_ties_get_the_cpus_codes():
    for scale in np.abs(normal(4)):
        ties = ((np.arange(-130, 130) + 0.5) * scale).astype(F32)
        values = np.concatenate([ties, np.nextafter(ties, F32(-1e9)), np.nextafter(ties, F32(1e9)), SPECIAL])
        check("QuantizeLinear", values, scale, I8(-3))
        check("DynamicQuantizeLinear", values[:-13], outputs=3, tolerance=0)


def dynamic_layer(f, x="x"):
    quantized, scale, zero = f.DynamicQuantizeLinear(x, outputs=3)
    sums = f.MatMulInteger(quantized, codes(I8, 10, 10), zero, I8(0))
    return f.Relu(f.Add(f.Mul(f.Cast(sums, to=1), f.Mul(scale, scales(10))), normal(10)))


@pytest.mark.parametrize("per_row", [False, True])
def test_a_dynamic_product_equals_the_cpus(per_row):
    options = whimbrel.SessionOptions(per_row_quantization=per_row)
    check_formula(dynamic_layer, {"x": normal(2, 7, 10)}, tolerance=2e-7, options=options)


def test_dynamic_quantization_reads_back_one_scalar_a_run_and_refuses_an_infinite_range():
    f, feeds = Formula(), {"x": normal(7, 10)}
    session = on_vulkan(f.model(feeds, dynamic_layer(f, dynamic_layer(f, dynamic_layer(f)))))
    expected = session.run(None, feeds)
    assert last_run(session, "downloads", "submissions") == (2, 1)
    with pytest.raises(whimbrel.InvalidArgument, match=r"v0_0.*range must be finite"):
        session.run(None, {"x": np.full((7, 10), np.inf, F32)})
    assert_close(session.run(None, feeds), expected, 0)


def test_a_qdq_network_runs_on_codes():
    def network(f):
        def through(x, scale):
            return f.DequantizeLinear(f.QuantizeLinear(x, scale, U8(100)), scale, U8(100))

        x = through("x", 0.03)
        filters = f.DequantizeLinear(codes(I8, 8, 8, 3, 3), scales(8), np.zeros(8, I8), axis=0)
        y = through(f.Relu(f.Conv(x, filters, pads=[1] * 4)), 0.11)
        return f.QuantizeLinear(f.MaxPool(through(f.Add(x, y), 0.13), kernel_shape=[2, 2]), 0.13, U8(100))

    assert {"whimbrel.IntegerConv", "whimbrel.CodeArithmetic"} < set(check_formula(network, {"x": normal(1, 8, 9, 9)}))


@pytest.mark.parametrize("layout", [0, 1])
def test_a_bidirectional_lstm_with_every_input_is_right(layout):
    x, state = ((3, 5, 6), (3, 2, 4)) if layout else ((5, 3, 6), (2, 3, 4))
    inputs = [normal(*x), normal(2, 16, 6), normal(2, 16, 4), normal(2, 32), np.array([5, 2, 0], np.int32)]
    inputs += [normal(*state), normal(*state, seed=1), normal(2, 12)]
    check("LSTM", *inputs, outputs=3, hidden_size=4, direction="bidirectional", layout=layout, clip=2.0)


@pytest.mark.parametrize("constant", [(), (1, 2)])
def test_a_quantized_lstm_is_right(constant):
    inputs = [normal(5, 1, 6), codes(I8, 2, 6, 20), codes(I8, 2, 5, 20), normal(2, 40), None, None, None, None]
    inputs += [scales(2, 20), np.zeros((2, 20), I8), scales(2), codes(I8, 2) // 8]
    op = "com.microsoft.DynamicQuantizeLSTM"
    check(op, *inputs, outputs=3, hidden_size=5, direction="bidirectional", constant=constant)
