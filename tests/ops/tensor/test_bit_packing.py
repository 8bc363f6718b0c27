import numpy as np
import onnx
import pytest

import whimbrel
from graphs import assert_close, run_op


@pytest.mark.parametrize("word", [onnx.TensorProto.UINT8, onnx.TensorProto.UINT32])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (3, 5), (3, 39), (256, 7)])
def test_unpack_undoes_pack(word, radix, group):
    codes = np.random.default_rng(0).integers(0, radix, (2, 101, 3)).astype(np.uint8)
    attributes = {"opset": 29, "radix": radix, "group_size": group, "axis": 1}
    words = run_op("Pack", codes, output_type=word, **attributes)
    assert_close(run_op("Unpack", words, np.array(101), **attributes), codes)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("Pack", (np.uint8([3]),), "code 3"),
        ("Unpack", (np.uint8([243]), np.array(5)), "group 243"),
        ("Unpack", (np.uint8([0]), np.array(6)), "number of words"),
    ],
)
def test_codes_and_counts_that_do_not_fit_are_errors(op, inputs, message):
    with pytest.raises(whimbrel.InvalidArgument, match=message):
        run_op(op, *inputs, opset=29, radix=3, group_size=5)
