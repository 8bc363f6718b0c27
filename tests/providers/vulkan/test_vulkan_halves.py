"""Precision fp16."""

import numpy as np
import pytest

import whimbrel
from graphs import Formula, assert_close, free_shapes, normal, run, single
from on_vulkan import features, keep_context, on_vulkan, validated  # noqa: F401
from ops.quant.test_quantized import nbits
from providers.vulkan.test_vulkan_kernels import CONVOLUTIONS


@pytest.fixture(autouse=True)
def has_halves(validated):  # noqa: F811
    if not features()["float16"]:
        pytest.skip("the device has no float16")


def in_halves(proto, **settings):
    session = on_vulkan(proto, options=whimbrel.SessionOptions(precision="fp16", **settings))
    keep_context(session)
    return session


CASES = [
    single("MatMul", normal(2, 70, 37), normal(37, 131)),
    single("Gemm", normal(64, 128), normal(68, 64), transA=1, transB=1),
    single("ConvTranspose", normal(2, 17, 70), normal(17, 9, 16), strides=[8], pads=[4, 4]),
    *(single("Conv", normal(*x), normal(*w), normal(w[0]), constant=(1, 2), **more) for x, w, more in CONVOLUTIONS[:2]),
    nbits(11, 96, 70, 4, 32, np.uint8, constant=(1, 2, 3, 5)),
]


@pytest.mark.parametrize(("proto", "feeds"), CASES)
def test_a_product_is_rounded_to_float16_and_no_further(proto, feeds):
    session = in_halves(proto)
    (actual,), (expected,) = session.run(None, feeds), run(proto, feeds)
    assert 1e-5 < np.abs(actual - expected).max() / np.abs(expected).max() < 3e-3
    way = "cooperative_" if features()["cooperative_matrices"] else "half_"
    if session.diagnostics()["device"]["timestamps"]:
        assert any(name.startswith(way) for name in session.diagnostics()["device"]["kernels"])


def test_a_long_sum_is_kept_in_float32():
    proto, feeds = single("MatMul", np.full((8, 6000), 4, np.float32), np.full((6000, 8), 8, np.float32))
    assert_close(in_halves(proto).run(None, feeds), [np.full((8, 8), 192_000, np.float32)], 0)


def test_a_node_can_be_kept_in_floats_and_the_report_says_which_were_not():
    f, feeds = Formula(), {"x": normal(20, 40)}
    proto = f.model(free_shapes(feeds), f.MatMul("x", normal(40, 30)), f.MatMul("x", normal(40, 30, seed=1)))
    kept = proto.graph.node[0].name
    session = in_halves(proto, float_nodes=[kept])
    assert_close(session.run(None, feeds)[0], run(proto, feeds)[0])
    assert "fp16" in str(session.diagnostics()["precision"])


def test_no_other_provider_takes_it():
    with pytest.raises(whimbrel.Error, match=r"fp16.*Vulkan"):
        run(*CASES[0], precision="fp16")
