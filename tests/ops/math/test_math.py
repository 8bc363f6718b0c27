import itertools

import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, model, node, normal, run, run_op, single

BROADCASTS = [
    ((), ()),
    ((17,), ()),
    ((1,), (3, 33)),
    ((2, 5, 7, 19), (2, 1, 1, 19)),
    ((4, 1, 3), (5, 1)),
    ((0, 3), (3,)),
]
BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Greater": np.greater}
REDUCTIONS = ["Sum", "Mean", "L1", "L2", "SumSquare", "LogSumExp", "Prod", "Max", "Min"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64])
@pytest.mark.parametrize("op", BINARY)
def test_binary_operators_broadcast_and_wrap_as_numpy_does(op, dtype):
    for shapes in BROADCASTS:
        a, b = (np.asarray(normal(*shape, seed=i) * 30).astype(dtype) for i, shape in enumerate(shapes))
        assert_close(run_op(op, a, b), BINARY[op](a, b), 0)


def test_broadcasting_before_opset_7_starts_at_the_axis():
    a, b = normal(2, 3, 3), normal(3)
    assert_close(run_op("Add", a, b, opset=6, broadcast=1, axis=1), a + b[:, None])


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op):
    with pytest.raises(whimbrel.InvalidArgument, match="divided by zero"):
        run_op(op, np.int32([1, 2]), np.int32([1, 0]))


def test_the_smallest_integer_over_minus_one_wraps():
    lowest = np.int64([-(2**63)])
    assert_close(run_op("Div", lowest, np.int64([-1])), lowest)
    assert_close(run_op("Mod", lowest, np.int64([-1])), np.int64([0]))


@pytest.mark.parametrize("power", [2, 3, 4, 0.5, -0.5, -1, -2, 1.7])
def test_scalar_powers_match_numpy(power):
    x = np.abs(normal(3, 21)) + 1
    assert_close(run_op("Pow", x, np.float32(power)), x ** np.float32(power), 1e-6)


@pytest.mark.parametrize("op", ["Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish", "Sign", "Erf", "Tan"])
def test_functions_match_onnxruntime(op):
    assert_matches_ort(*single(op, normal(5, 37) * 8))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_take_any_set_of_axes(name):
    for count in range(1, 5):
        for axes in itertools.combinations(range(4), count):
            assert_matches_ort(*single("Reduce" + name, normal(2, 3, 1, 19), np.int64(axes), keepdims=0))
    assert_matches_ort(*single("Reduce" + name, normal(2, 3, 4, 5, dtype=np.float64), np.int64([1, 3])))


def test_the_maximum_of_an_empty_tensor_is_empty_or_minus_infinity():
    x = np.zeros((0, 4), np.float32)
    assert run_op("ReduceMax", x, np.int64([1]), keepdims=0, opset=20).shape == (0,)
    assert run_op("ReduceMax", x, keepdims=0, opset=20) == -np.inf


def test_a_long_mean_does_not_drift():
    assert_close(run_op("ReduceMean", np.full(3_000_000, 0.1, np.float32), keepdims=0), np.float32(0.1), 2e-6)


def test_the_sine_of_a_long_phase_is_right():
    ones = np.ones(100_000, np.float32)
    proto = model(
        [node("CumSum", "x axis", "phase"), node("Sin", "phase", "y")], {"x": ones}, "y", {"axis": np.int64(0)}
    )
    assert run(proto, {"x": ones})[0][-1] == pytest.approx(0.0357488, abs=1e-7)


@pytest.mark.parametrize("length", [511, 512, 1000])
def test_argmax_finds_the_first_extreme_of_a_long_row(length):
    x = np.round(normal(6, length))
    x[0, -1], x[1, 300], x[2] = 9, np.nan, -np.inf
    assert_close(run_op("ArgMax", x, axis=1, keepdims=0), x.argmax(1))
    assert_close(run_op("ArgMin", x, axis=1, keepdims=0), x.argmin(1))
