"""The loops that serve every element type, at the sizes where they change their method."""

import ml_dtypes
import numpy as np
import pytest

from graphs import assert_close, normal, run_op

NUMBERS = [np.float32, np.float64, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
BROADCASTS = [((3, 700), (3, 1)), ((400, 3), (3,)), ((400, 1), (1, 5)), ((9, 50, 2), (9, 1, 2)), ((2, 1, 600), (3, 1))]
SPLITS = [(3, 1500, 1), (100, 4, 1), (40, 3, 5), (2, 700, 3), (2, 9, 130), (1, 5, 600)]
BINARY = {
    "Add": np.add,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
}


def spanning(dtype, *shape, seed=0):
    """Few distinct values, so that there are ties, with the type's extremes or a NaN among them."""
    limits = [np.nan, np.inf] if np.dtype(dtype).kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = np.concatenate([np.array(limits, dtype), np.tile(np.arange(-4, 6).astype(dtype), 40)])
    return np.random.default_rng([seed, *shape]).choice(values, shape)


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", NUMBERS)
def test_binary_operators_and_where_follow_numpy(dtype):
    for shapes in BROADCASTS:
        a, b = (spanning(dtype, *shape, seed=i) for i, shape in enumerate(shapes))
        for op, function in BINARY.items():
            assert_close(run_op(op, a, b), function(a, b), 0)
        assert_close(run_op("Where", b > 0, a, b), np.where(b > 0, a, b), 0)


def test_int32_division_truncates_exactly():
    a, b = (np.random.default_rng(seed).integers(-(2**31), 2**31, 1000) >> np.arange(1000) % 31 | 1 for seed in (0, 1))
    assert_close(
        run_op("Div", a.astype(np.int32), b.astype(np.int32)), (np.sign(a * b) * (abs(a) // abs(b))).astype(np.int32)
    )


@pytest.mark.parametrize("dtype", NUMBERS)
def test_unary_operators_follow_numpy(dtype):
    x = spanning(dtype, 2000)
    for op, function in {
        "Abs": np.abs,
        "Neg": np.negative,
        "Sign": np.sign,
        "Relu": lambda x: np.maximum(x, 0),
    }.items():
        assert_close(run_op(op, x), function(x), 0)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_reductions_and_their_positions_follow_numpy(dtype):
    for shape in SPLITS:
        x = spanning(dtype, *shape)
        assert_close(run_op("ReduceMax", x, [1], keepdims=0), x.max(1), 0)
        assert_close(run_op("ReduceSum", x, [1], keepdims=0), x.sum(1, dtype), 0)
        assert_close(run_op("ReduceSumSquare", x, [1], keepdims=0), (x * x).sum(1, dtype), 0)
        assert_close(run_op("ArgMin", x, axis=1, keepdims=0), x.argmin(1))
        last = shape[1] - 1 - x[:, ::-1].argmax(1)
        assert_close(run_op("ArgMax", x, axis=1, keepdims=0, select_last_index=1), last)
        if x.itemsize >= 4:
            assert_close(run_op("CumSum", x, 1, reverse=1), x[:, ::-1].cumsum(1, dtype)[:, ::-1], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_softmax_follows_numpy_on_lines_of_any_shape(dtype):
    for shape in SPLITS:
        x = normal(*shape, dtype=dtype)
        assert_close(
            run_op("Softmax", x, axis=1), np.exp(x) / np.exp(x).sum(1, keepdims=True), 100 * np.finfo(dtype).eps
        )


@pytest.mark.parametrize(("half", "code", "bits"), [(np.float16, 10, 11), (ml_dtypes.bfloat16, 16, 8)])
def test_a_double_just_past_a_tie_is_rounded_once(half, code, bits):
    tie, step = 1 + 2.0**-bits, 2.0 ** (1 - bits)
    x = np.tile([tie + 2.0**-40, tie, tie + step - 2.0**-40, -tie - 2.0**-40, 1e300, 1e-300], 20)
    expected = np.tile([1 + step, 1, 1 + step, -1 - step, np.inf, 0], 20)
    actual = run_op("Cast", x, to=code)
    assert actual.dtype == half
    np.testing.assert_array_equal(actual.astype(np.float64), expected)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint64])
def test_products_follow_numpy_at_every_shape_of_tile(dtype):
    for rows, depth, columns in [(1, 40, 300), (100, 300, 19), (7, 5, 33), (50, 70, 2), (5, 0, 9)]:
        a, b = (np.int64(normal(*shape) * 1000).astype(dtype) for shape in ((rows, depth), (depth, columns)))
        assert_close(run_op("MatMul", a, b), a @ b, 0)
        assert_close(run_op("Einsum", a.T.copy(), b.T.copy(), equation="ki,jk->ij"), a @ b, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("k", [1, 16, 17, 900])
def test_top_k_takes_the_first_of_equal_elements(dtype, k):
    x = spanning(dtype, 3, 900)
    order = np.argsort(x, 1, kind="stable")[:, :k]
    assert_close(run_op("TopK", x, [k], largest=0, outputs=2), [np.take_along_axis(x, order, 1), order], 0)
