import numpy as np
import pytest

from graphs import assert_close, assert_matches_ort, model, node, normal, run_op, single

WINDOWS = [
    {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "strides": [2, 3], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 3], "dilations": [2, 2], "pads": [1, 0, 0, 2]},
    {"kernel_shape": [2, 2, 3], "strides": [2, 2, 2], "ceil_mode": 1},
]


@pytest.mark.parametrize(("opset", "share"), [(11, 0.125), (13, 0.5)])
def test_softmax_flattens_only_before_opset_13(opset, share):
    x = np.zeros((1, 2, 2, 2), np.float32)
    assert_close(run_op("Softmax", x, axis=1, opset=opset), x + share)


def test_batch_normalization_runs_per_channel_despite_spatial_0():
    x, scale, bias, mean, variance = normal(2, 3, 4), normal(3), normal(3, seed=1), normal(3, seed=2), np.ones(3, "f")
    expected = (x - mean[:, None]) * scale[:, None] + bias[:, None]
    assert_close(run_op("BatchNormalization", x, scale, bias, mean, variance, spatial=0, opset=8), expected)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "extra"),
    [("MaxPool", {}), ("MaxPool", {"outputs": 2}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_pooling_matches_onnxruntime(op, extra, window):
    x = normal(2, 19, *(8, 7, 9)[: len(window["kernel_shape"])])
    assert_matches_ort(*single(op, x, **window, **extra))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale_shape", [(33,), (1,), (3, 1, 33)])
def test_layer_normalization_broadcasts_its_scale(scale_shape, dtype):
    x, scale = normal(3, 2, 33, dtype=dtype), normal(*scale_shape, dtype=dtype)
    expected = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale
    assert_close(run_op("LayerNormalization", x, scale), expected)


def test_group_normalization_has_a_parameter_a_group_before_opset_21():
    x, scale, bias = normal(2, 6, 5), normal(2), normal(2, seed=1)
    expected = run_op("GroupNormalization", x, scale.repeat(3), bias.repeat(3), num_groups=2, opset=21)
    assert_close(run_op("GroupNormalization", x, scale, bias, num_groups=2, opset=18), expected)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("MaxPool", "c", WINDOWS[2]),
        ("AveragePool", "c", WINDOWS[1]),
        ("GlobalAveragePool", "c", {}),
        ("GlobalMaxPool", "c", {}),
        ("InstanceNormalization", "c scale bias", {}),
    ],
)
def test_operators_match_onnxruntime_between_convolutions(op, inputs, attributes):
    nodes = [node("Conv", "x w", "c"), node(op, inputs, "p", **attributes), node("Conv", "p w", "y")]
    feeds = {"x": normal(2, 19, 30, 31)}
    constants = {"w": normal(19, 19, 1, 1), "scale": normal(19), "bias": normal(19, seed=1)}
    assert_matches_ort(model(nodes, feeds, "y", constants), feeds)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_max_pooling_keeps_the_order_of_bytes(dtype):
    x = np.random.default_rng(0).integers(0, 256, (3, 25, 6, 7), np.uint8).view(dtype)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))
    np.testing.assert_array_equal(run_op("MaxPool", x, kernel_shape=[2, 3]), windows.max((4, 5)), strict=True)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((1, 1, 30, 70), {"kernel_shape": [9, 9], "pads": [4] * 4}),
        ((2, 3, 21, 50), {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 0, 0, 2], "ceil_mode": 1}),
        ((2, 9, 40), {"kernel_shape": [3], "dilations": [4], "pads": [2, 2]}),
        ((1, 2, 5, 6, 1), {"kernel_shape": [3, 2, 1], "pads": [1, 1, 0, 1, 0, 0]}),
    ],
)
def test_pools_of_few_channels_match(op, shape, attributes):
    assert_matches_ort(*single(op, normal(*shape), **attributes))
