import numpy as np
import pytest

import whimbrel
from graphs import assert_close, assert_matches_ort, normal, run, run_op, run_ort, single


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((2, 3, 7), (7, 19)),
        ((2, 1, 3, 7), (5, 7, 4)),
        ((0, 7), (7, 3)),
        ((3, 0), (0, 4)),
        ((0, 3, 7), (1, 7, 2)),
    ],
)
def test_matmul_follows_numpy(a, b, constant, dtype):
    a, b = (normal(*a) * 9).astype(dtype), (normal(*b, seed=1) * 9).astype(dtype)
    assert_close(run_op("MatMul", a, b, constant=constant), a @ b)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize("c", [None, (), (5,), (3, 1), (3, 5)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_transposes_scales_and_broadcasts(trans_a, trans_b, c, constant, dtype):
    a, b = normal(*(3, 4)[:: 1 - 2 * trans_a], dtype=dtype), normal(*(4, 5)[:: 1 - 2 * trans_b], dtype=dtype)
    c = None if c is None else normal(*c, dtype=dtype)
    assert_matches_ort(*single("Gemm", a, b, c, constant=constant, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0))


CONVOLUTIONS = [
    ("Conv", (2, 4, 11), (6, 2, 3), {"group": 2, "dilations": [3], "pads": [4, 1]}),
    ("Conv", (1, 3, 9, 8), (5, 3, 4, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
    ("Conv", (1, 3, 9, 8), (5, 3, 4, 2), {"auto_pad": "SAME_LOWER"}),
    ("Conv", (1, 6, 7, 7), (12, 1, 3, 3), {"group": 6, "auto_pad": "VALID"}),
    ("Conv", (1, 2, 4, 5, 6), (3, 2, 2, 3, 1), {"pads": [1, 0, 0, 0, 1, 2], "strides": [1, 2, 1]}),
    ("Conv", (0, 3, 5, 5), (2, 3, 3, 3), {}),
    ("ConvTranspose", (2, 4, 7), (4, 3, 8), {"strides": [4], "pads": [2, 2]}),
    ("ConvTranspose", (1, 4, 5, 4), (4, 3, 3, 2), {"group": 2, "strides": [2, 3], "output_padding": [1, 2]}),
    ("ConvTranspose", (1, 2, 5, 4), (2, 3, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 1]}),
    ("ConvTranspose", (1, 2, 5, 4), (2, 3, 3, 3), {"output_shape": [10, 6], "strides": [2, 2]}),
    ("ConvTranspose", (1, 2, 5, 4), (2, 1, 3, 2), {"dilations": [2, 3], "strides": [2, 2]}),
]


@pytest.mark.parametrize("constant", [(), (1, 2)])
@pytest.mark.parametrize(("op", "x", "w", "attributes"), CONVOLUTIONS)
def test_convolution_matches_onnx_runtime_in_float32_and_float64(op, x, w, attributes, constant):
    arrays = [normal(*x), normal(*w), normal(w[0] if op == "Conv" else w[1] * attributes.get("group", 1))]
    proto, feeds = single(op, *arrays, constant=constant, **attributes)
    assert_matches_ort(proto, feeds)
    wide = run_op(op, *(array.astype(np.float64) for array in arrays), constant=constant, **attributes)
    assert_close(wide, run_ort(proto, feeds)[0].astype(np.float64))


def test_denormal_weights_give_about_zero():
    weights = np.full((64, 64, 3, 3), 1e-40, np.float32)
    assert np.abs(run_op("Conv", normal(1, 64, 8, 8), weights, constant=[1])).max() < 1e-30


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "error", "words"),
    [
        ("MatMul", [(2, 3), (4, 2)], {}, whimbrel.InvalidArgument, r"\[2, 3\] and \[4, 2\]"),
        ("Gemm", [(2, 3), (3, 2), (3,)], {}, whimbrel.InvalidArgument, "C has shape"),
        ("Conv", [(1, 3, 5), (2, 4, 3)], {}, whimbrel.InvalidArgument, "does not fit"),
        ("Conv", [(1, 3, 2), (2, 3, 3)], {}, whimbrel.InvalidArgument, "too small"),
        ("Conv", [(1, 3, 5), (2, 3, 3), (3,)], {}, whimbrel.InvalidArgument, "biases"),
        ("Conv", [(1, 3, 5), (2, 3, 3)], {"strides": [0]}, whimbrel.InvalidModel, "strides"),
        ("Conv", [(1, 3, 5), (2, 3, 3)], {"pads": [1]}, whimbrel.InvalidModel, "pads"),
    ],
)
def test_a_misfit_is_an_error_that_names_the_node(op, shapes, attributes, error, words):
    with pytest.raises(error, match=f"node 'subject'.*{words}"):
        run(*single(op, *(normal(*shape) for shape in shapes), **attributes))
