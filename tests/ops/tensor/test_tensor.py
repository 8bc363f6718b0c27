import itertools

import numpy as np
import pytest
from onnx import TensorProto

import whimbrel
from graphs import assert_close, normal, run_op

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, object])
def test_transpose_takes_every_order_and_element_size(dtype):
    x = np.arange(2 * 17 * 3 * 20).reshape(2, 17, 3, 20)
    x = (x.astype(str) if dtype is object else x).astype(dtype)
    for order in itertools.permutations(range(4)):
        assert_close(run_op("Transpose", x, perm=order), x.transpose(order), 0)


def test_slice_takes_extreme_bounds_and_steps():
    x = np.arange(4)
    for start, end, step in itertools.product([-1, 1, HIGHEST], [LOWEST, 2, HIGHEST], [LOWEST, -1, 1, 2, HIGHEST]):
        expected = x[start : None if end == HIGHEST else end : step]  # As in ONNX Runtime, that is the far end.
        assert_close(run_op("Slice", x, ints(start), ints(end), ints(0), ints(step)), expected)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads_may_crop_or_be_longer_than_the_tensor(mode):
    x = normal(3, 1, 5)
    expected = np.pad(x[:, :, 1:], [(7, 1), (2, 2), (0, 19)], mode)
    assert_close(run_op("Pad", x, ints(7, 2, -1, 1, 2, 19), mode=mode), expected, 0)


def test_top_k_breaks_ties_by_the_lower_index():
    x = np.round(normal(3, 200, 2) * 2)
    order = np.argsort(-x, axis=1, kind="stable")[:, :5]
    assert_close(run_op("TopK", x, ints(5), axis=1, outputs=2), [np.take_along_axis(x, order, 1), order], 0)


def test_numbers_survive_a_cast_through_strings():
    for x, kind in [(ints(LOWEST, HIGHEST), TensorProto.INT64), (np.float32([0.1, -np.inf, 1e-30]), TensorProto.FLOAT)]:
        assert_close(run_op("Cast", run_op("Cast", x, to=TensorProto.STRING), to=kind), x, 0)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Gather", [normal(3, 2), ints(0, 3)], {}, r"index 3 is outside the range \[-3, 2\]"),
        ("GatherElements", [normal(2, 2), np.zeros((1, 3), np.int64)], {}, "reach outside"),
        ("GatherND", [normal(2, 2), ints([0, -3])], {}, "index -3"),
        ("ScatterND", [normal(2), ints([2]), normal(1)], {}, "index 2"),
        ("Reshape", [normal(2, 3), ints(4, -1)], {}, "numbers of elements differ"),
        ("Reshape", [normal(2, 3), ints(-1, -1)], {}, "only one"),
        ("Expand", [normal(1), ints(-2)], {}, "negative"),
        ("Squeeze", [normal(2, 3), ints(0)], {}, "size 1"),
        ("Slice", [normal(3), ints(0), ints(2), ints(0), ints(0)], {}, "step is 0"),
        ("Split", [normal(3), ints(1, 1)], {"outputs": 2}, "cannot split"),
        ("Range", [np.int64(0), np.int64(3), np.int64(0)], {}, "step is 0"),
        ("TopK", [normal(3), ints(4)], {"outputs": 2}, "no larger than 3"),
        ("Cast", [np.array(["one"], object)], {"to": TensorProto.FLOAT}, "'one' is not a number"),
    ],
)
def test_bad_indices_and_sizes_are_errors(op, inputs, attributes, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run_op(op, *inputs, **attributes)
