"""A rewrite keeps what a later node can see, and a bad value spoils only what depends on it."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, events, free_shapes, normal, run, run_op, run_ort, single
from graphs import session as open_session

INFINITY = np.float32(np.inf)


def both_ways(f, feeds, *outputs):
    """The results, which must be the same to the bit with the passes on and off."""
    proto = f.model(free_shapes(feeds), *outputs)
    plain = run(proto, feeds, optimize=False)
    assert_close(run(proto, feeds), plain, tolerance=0)
    return plain


def mask_with_hole():
    mask = np.ones((1, 64, 40, 44), np.float32)
    mask[:, :, 9:22, 11:29] = 0
    return mask


def window_counts(mask):
    padded = np.pad(mask.sum(axis=1)[0], 1)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).sum(axis=(2, 3))


CONSUMERS = {
    "returned": (lambda f, x: x, lambda x: x),
    "equal": (lambda f, x: f.Equal(x, 0.0), lambda x: x == 0),
    "greater": (lambda f, x: f.Greater(f.Relu(f.Transpose(x, perm=[0, 1, 2, 3])), 0.0), lambda x: x > 0),
    "floor": (lambda f, x: f.Floor(f.Div(x, 64.0)), lambda x: x // 64),
    "cast": (lambda f, x: f.Cast(x, to=7), lambda x: x),
    "sign": (lambda f, x: f.Sign(f.Mul(x, 0.37)), np.sign),
    "division": (lambda f, x: f.Div(576.0, f.Add(x, 1e-8)), lambda x: np.float32(576) / (x + np.float32(1e-8))),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_convolution_of_a_mask_counts_exactly(consumer):
    f, (build, expected) = Formula(), CONSUMERS[consumer]
    y = build(f, f.Conv("x", np.ones((64, 64, 3, 3), np.float32), pads=[1] * 4))
    (actual,) = both_ways(f, {"x": mask_with_hole()}, y)
    np.testing.assert_array_equal(actual[0, 5], expected(window_counts(mask_with_hole())))


def test_a_quotient_stays_exact_when_a_pass_moves_it():
    f, feeds = Formula(), {"x": np.ones((2, 3, 4, 41), np.float32)}
    counts = f.Reshape(f.MatMul("x", np.ones((41, 5), np.float32)), [6, 4, 5])
    proto = f.model(feeds, f.Equal(f.Div(counts, 41.0), 1.0))
    assert run(proto, feeds)[0].all()


def test_any_filter_gives_zero_on_zeros_that_are_compared():
    f = Formula()
    y = f.Equal(f.Conv("x", normal(64, 64, 3, 3), pads=[1] * 4), 0.0)
    (actual,) = both_ways(f, {"x": mask_with_hole() * normal(1, 64, 40, 44)}, y)
    np.testing.assert_array_equal(actual[0, 5], window_counts(mask_with_hole()) == 0)


@pytest.mark.parametrize("count", [3, 5, 7, 11, 41])
@pytest.mark.parametrize("product", ["Conv", "MatMul"])
def test_a_quotient_that_is_compared_is_not_a_product_with_a_reciprocal(count, product):
    f, ones = Formula(), np.ones((1, 1, count, count), np.float32)
    total = f.Conv("x", ones) if product == "Conv" else f.MatMul(f.Reshape("x", [1, -1]), ones.reshape(-1, 1))
    assert both_ways(f, {"x": ones}, f.Equal(f.Div(total, float(count * count)), 1.0))[0].all()


def test_an_ordinary_network_keeps_its_fast_paths():
    def weight_bytes(tail):
        f = Formula()
        x = f.Relu(f.Conv("x", normal(64, 64, 3, 3), normal(64), pads=[1] * 4))
        x = f.Div(f.Conv(x, normal(64, 64, 3, 3, seed=1), normal(64), pads=[1] * 4), 3.0)
        proto = f.model({"x": mask_with_hole()}, tail(f, x))
        assert "Div" not in [event.op_type for event in events(proto, {"x": mask_with_hole()})]
        return open_session(proto).diagnostics()["memory"]["weight_bytes"]

    # Winograd's transformed filters are larger than the plain ones.
    assert weight_bytes(lambda f, x: f.ArgMax(x, axis=1)) == weight_bytes(lambda f, x: x) > 1.5 * 2 * 64 * 64 * 9 * 4


def test_a_tiny_term_reaches_its_logarithm():
    f = Formula()
    y = f.Log(f.Add(f.MatMul("x", normal(8, 8)), np.float32(1e-38)))
    assert_close(both_ways(f, {"x": np.zeros((2, 8), np.float32)}, y), [np.full((2, 8), -87.49823, np.float32)])


def test_a_tiny_probability_reaches_its_logarithm():
    f, x = Formula(), np.float32([0, -90])
    soft, sigmoid = run(f.model({"x": x}, f.Log(f.Softmax("x")), f.Log(f.Sigmoid("x"))), {"x": x})
    assert_close([soft, sigmoid], [x, np.float32([-np.log(2), -90])], 1e-4)


@pytest.mark.parametrize("between", ["nothing", "Neg", "Transpose"])
def test_half_precision_overflows_where_that_is_asked(between):
    f, feeds = Formula(), {"x": np.float16([300, 200])}
    square = f.Mul("x", "x")
    y = f.IsInf(square if between == "nothing" else getattr(f, between)(square))
    assert both_ways(f, feeds, y)[0].tolist() == [True, False]


def test_half_precision_does_not_round_a_tiny_phase_to_zero_over_zero():
    f, feeds = Formula(), {"x": np.float16([[2e-5, -3e-5]])}
    parts = f.MatMul(f.Sin("x"), np.float16(np.diag([1e-4, 1e-4])))
    imaginary, real = (f.Gather(parts, np.int64(index), axis=1) for index in (0, 1))
    angle = f.Atan(f.Div(imaginary, real))
    phase = f.Where(f.Less(real, np.float16(0)), f.Add(angle, np.float16(np.pi)), angle)
    np.testing.assert_allclose(run(f.model(feeds, phase), feeds)[0], [np.arctan2(2, -3)], rtol=2e-3)


@pytest.mark.parametrize("bad", [np.nan, INFINITY, -3.4e38, 1e20, 1e9])
@pytest.mark.parametrize(
    ("size", "kernel", "attributes"),
    [
        ((30, 34), (3, 3), {"pads": [1] * 4}),
        ((30, 34), (3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        ((30, 34), (5, 5), {"pads": [2] * 4}),
        ((30, 34), (7, 1), {"pads": [3, 0, 3, 0]}),
        ((200,), (3,), {"pads": [2, 0]}),
        ((200,), (11,), {"pads": [30, 0], "dilations": [3]}),
    ],
)
def test_a_bad_value_spoils_only_its_windows(size, kernel, attributes, bad):
    x, weights = normal(1, 64, *size), normal(80, 64, *kernel) / 100
    clean, _ = single("Conv", x, weights, normal(80), constant=[1, 2], **attributes)
    expected = run_ort(clean, {"x0": x})[0]
    where = (0, 3, *(n // 2 for n in size))
    marker = np.zeros_like(x)
    marker[where] = 1
    is_reached = run_ort(*single("Conv", marker, np.ones_like(weights), **attributes))[0] > 0
    x[where] = bad
    actual = run(clean, {"x0": x})[0]
    assert_close(actual[~is_reached], expected[~is_reached], 1e-4)
    assert_close(actual[is_reached], run_ort(clean, {"x0": x})[0][is_reached], 1e-3)


def test_a_row_whose_keys_are_all_masked_stays_finite():
    zeros, values = np.zeros((1, 3, 1), np.float32), np.float32([1, 2, 3]).reshape(1, 3, 1)
    bias = np.broadcast_to(np.float32([-INFINITY, 0, 0]), (1, 1, 3, 3)).copy()
    y = run_op(
        "com.microsoft.MultiHeadAttention", zeros, zeros, values, None, None, bias, num_heads=1, unidirectional=1
    )
    assert np.isfinite(y).all()
    assert y.ravel()[1:].tolist() == [2, 2.5]


@pytest.mark.parametrize("mask", [np.zeros((1, 1), np.float32), np.ones((1, 1), bool)])
def test_a_mask_of_one_column_broadcasts(mask):
    query, keys = np.zeros((1, 1, 1, 1), np.float32), np.zeros((1, 1, 3, 1), np.float32)
    assert run_op("Attention", query, keys, np.float32([1, 2, 3]).reshape(keys.shape), mask, opset=23).item() == 2


@pytest.mark.parametrize(("length", "shape"), [(0, [2, 3]), (3, [3, 2]), (6, [6, 1])])
def test_a_symbolic_size_may_be_zero(length, shape):
    f = Formula()
    y = f.Shape(f.Reshape("x", f.Concat(f.Shape("e"), [-1], axis=0)))
    proto = f.model({"x": normal(2, 3), "e": (np.float32, ["n"])}, y)
    assert run(proto, {"x": normal(2, 3), "e": normal(length)})[0].tolist() == shape


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["round_prefer_ceil", "round_prefer_floor", "floor", "ceil"])
def test_nearest_resize_breaks_ties_as_exact_arithmetic_does(mode, transform):
    proto, _ = single("Resize", normal(1), None, None, [1], nearest_mode=mode, coordinate_transformation_mode=transform)
    runner = open_session(proto)
    for old in range(1, 45):
        for new in range(2, 45):
            i = np.arange(new)
            top, bottom = {
                "half_pixel": ((2 * i + 1) * old - new, 2 * new),
                "asymmetric": (i * old, new),
                "align_corners": (i * (old - 1), new - 1),
            }[transform]
            expected = {
                "round_prefer_ceil": (2 * top + bottom) // (2 * bottom),
                "round_prefer_floor": -((bottom - 2 * top) // (2 * bottom)),
                "floor": top // bottom,
                "ceil": -(-top // bottom),
            }[mode]
            (actual,) = runner.run(None, {"x0": np.arange(old, dtype=np.float32), "x3": np.int64([new])})
            assert actual.tolist() == expected.clip(0, old - 1).tolist(), (old, new)


def test_a_forest_labels_by_the_scores_that_it_returns():
    trees = list(range(10))
    unused = {f"nodes_{name}": [0] * 10 for name in ("nodeids", "featureids", "truenodeids", "falsenodeids")}
    labels, scores = run_op(
        "ai.onnx.ml.TreeEnsembleClassifier",
        normal(1, 1),
        outputs=2,
        nodes_treeids=trees,
        nodes_modes=["LEAF"] * 10,
        nodes_values=[0.0] * 10,
        class_treeids=trees,
        class_nodeids=[0] * 10,
        class_ids=[0] * 10,
        class_weights=[0.1] * 5 + [0.0] * 5,
        classlabels_int64s=[0, 1],
        **unused,
    )
    assert (labels.tolist(), scores.tolist()) == ([0], [[0.5, 0.5]])


@pytest.mark.parametrize(("entry", "expected"), [("0", 1e-40), ("1", 0)])
def test_denormals_are_flushed_everywhere_on_request(entry, expected):
    options = whimbrel.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", entry)
    proto, feeds = single("Mul", np.full(300_000, 1e-20, np.float32), np.float32(1e-20))
    (y,) = whimbrel.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    assert set(y.tolist()) == {float(np.float32(expected))}
    assert np.float32(1e-20) * np.float32(1e-20) > 0


def test_a_size_of_zero_copies_in_an_empty_tensor_too():
    f = Formula()
    y = f.Shape(f.Reshape("x", f.Concat([-1], f.Shape("x", start=2), axis=0)))
    proto = f.model({"x": (np.float32, ["b", 3, "n", 4])}, y)
    assert run(proto, {"x": normal(2, 3, 0, 4)})[0].tolist() == [0, 3, 4]


def test_keys_that_are_turned_between_two_reshapes_need_no_copy():
    """As torch exports attention. The first Reshape is ambiguous for a length of 0, but nothing sees its shape."""
    f = Formula()
    flat = f.Reshape("k", f.Concat([-1], f.Shape("k", start=2), axis=0))
    sizes = f.Concat(f.Shape("k", end=2), [4], f.Shape("k", start=2, end=3), axis=0)
    y = f.MatMul(f.Softmax(f.MatMul("k", f.Reshape(f.Transpose(flat, perm=[0, 2, 1]), sizes))), "k")
    proto = f.model({"k": (np.float32, ["b", 3, "n", 4])}, y)
    assert [event.op_type for event in events(proto, {"k": normal(2, 3, 5, 4)})] == ["whimbrel.Attention"]
