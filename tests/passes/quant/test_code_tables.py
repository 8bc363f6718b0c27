"""Element-wise nodes between a DequantizeLinear and a QuantizeLinear become a table of 256 codes."""

import numpy as np
import pytest

from graphs import Formula, assert_close, free_shapes, normal, operators_run, run
from quantized import assert_same_codes, codes

U8, I8 = np.uint8, np.int8


def requantized(f, value, scale, zero):
    return f.DequantizeLinear(f.QuantizeLinear(value, scale, zero), scale, zero)


def check(build, dtype, expected):
    f, feeds = Formula(), {"x": codes(dtype, 3, 333), "y": codes(dtype, 3, 333, seed=1)}
    result = build(f, f.DequantizeLinear("x", 0.04, dtype(3)), f.DequantizeLinear("y", 0.03, dtype(7)))
    proto = f.model(free_shapes(feeds), f.QuantizeLinear(result, 0.03, dtype(7)))
    assert_same_codes(proto, feeds)
    assert_close(run(proto, feeds), run(proto, feeds, optimize=False))
    assert [op.removeprefix("whimbrel.") for op in operators_run(proto, feeds)] == expected.split()


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.Sigmoid(x),
        lambda f, x: f.Mul(x, requantized(f, f.Sigmoid(x), 1 / 256, U8(0))),
        lambda f, x: f.Div(f.Mul(x, f.Clip(f.Add(x, 3.0), 0.0, 6.0)), 6.0),
    ],
)
def test_any_function_of_one_tensor_is_one_table(function, dtype):
    check(lambda f, x, _: function(f, x), dtype, "CodeTable")


def test_a_concat_converts_only_the_parts_of_another_format():
    check(lambda f, x, y: f.Concat(x, y, axis=1), U8, "CodeTable Identity Concat")


def test_two_tensors_or_a_constant_for_each_channel_make_no_table():
    check(lambda f, x, y: f.Sub(x, y), I8, "DequantizeLinear DequantizeLinear Sub QuantizeLinear")
    check(lambda f, x, _: f.Mul(x, normal(333)), I8, "DequantizeLinear Mul QuantizeLinear")
